// Tests gxcl.hpp on three ranks. It is built from several files, as C++17 and as C++20.
#include "check.hpp"

static void test_log_callback() {
    // gxcl's threads may still hold the callback when this function has returned.
    const auto warnings = std::make_shared<std::atomic<int>>(0);
    gxcl::set_log_callback([warnings](gxcl::LogLevel level, std::string_view line) {
        if (level == gxcl::LogLevel::warning && line.find("root 7") != std::string_view::npos) {
            ++*warnings;
            throw std::runtime_error("this exception is expected, and must not reach gxcl");
        }
    });
    const auto alone = gxcl::Communicator::init_all(1);
    int value = 0;
    THROWS(alone[0].broadcast(&value, 1, 7), gxclInvalidArgument, "root 7");
    CHECK(*warnings == 1);

    gxcl::set_log_callback(nullptr);
    THROWS(alone[0].broadcast(&value, 1, 7), gxclInvalidArgument, "root 7");
    CHECK(*warnings == 1);
}

int main() {
    CHECK(setenv("GXCL_DEBUG", "WARN", 1) == 0);
    test_log_callback();
    // The other tests cause many warnings on purpose.
    gxcl::set_log_callback([](gxcl::LogLevel, std::string_view) {});

    const auto world = gxcl::Communicator::from_environment();
    CHECK(world.size() == RANKS);
    test_collectives(world);
    test_groups_and_requests(world);
    test_lifecycle(world);
    world.finalize();
}
