// Sums gradients in the background while the rank computes, through gxcl.hpp. Run it with: gxcl run -n 4 -- overlap
#include <gxcl.hpp>
#include <iostream>
#include <numeric>
#include <vector>

int main() {
    try {
        const auto comm = gxcl::Communicator::from_environment();
        std::vector<float> gradients(1 << 20, static_cast<float>(comm.rank() + 1));

        gxcl::Group group;
        comm.all_reduce(gradients);
        gxcl::Request request = group.end_async();

        // Until the request is complete, the rank may work on anything but `gradients`.
        std::vector<int> next_batch(1 << 20);
        std::iota(next_batch.begin(), next_batch.end(), 0);

        request.wait();
        if (comm.rank() == 0) {
            std::cout << "sum over " << comm.size() << " ranks: " << gradients.back() << '\n';
        }
    } catch (const gxcl::Error &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
