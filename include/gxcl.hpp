// gxcl for C++17: a header-only layer over gxcl.h. SPDX-License-Identifier: MIT OR Apache-2.0
//
//     auto comm = gxcl::Communicator::from_environment();
//     std::vector<float> values = ...;
//     comm.all_reduce(values);
//
// Each method makes the C call of the same name. gxcl.h says what that does, whether it blocks, and which buffers may
// overlap. A failure throws gxcl::Error.
//
// A call that communicates takes its buffers in one of three forms:
// - as contiguous ranges (std::vector, std::array, std::span, C arrays), whose sizes give the count and are checked;
// - as typed pointers, and a count as in C;
// - as void pointers, a count and a gxclDataType_t.
// The first two deduce the element type through gxcl::DataType.

#ifndef GXCL_HPP
#define GXCL_HPP

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "gxcl.h"

namespace gxcl {

// ---- Errors ----

// A failed call. what() is the message of gxclGetLastError, or that of a check in this header.
class Error : public std::runtime_error {
public:
    Error(gxclResult_t result, const std::string &message) : std::runtime_error(message), result_(result) {}

    gxclResult_t result() const noexcept { return result_; }

private:
    gxclResult_t result_;
};

// Throws if a C call has failed. gxclInProgress, which a non-blocking communicator returns, is no failure.
inline void check(gxclResult_t result) {
    if (result != gxclSuccess && result != gxclInProgress) {
        throw Error(result, gxclGetLastError(nullptr));
    }
}

// ---- Element types ----

// Gives the gxclDataType_t of a C++ type. Specialise it for your own types:
//
//     template <> struct gxcl::DataType<__half> { static constexpr gxclDataType_t value = gxclFloat16; };
template <class T> struct DataType {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 8,
                  "gxcl does not know this element type: specialise gxcl::DataType, or pass a gxclDataType_t");

    static constexpr gxclDataType_t value = sizeof(T) == 1   ? (std::is_signed_v<T> ? gxclInt8 : gxclUint8)
                                            : sizeof(T) == 2 ? (std::is_signed_v<T> ? gxclInt16 : gxclUint16)
                                            : sizeof(T) == 4 ? (std::is_signed_v<T> ? gxclInt32 : gxclUint32)
                                                             : (std::is_signed_v<T> ? gxclInt64 : gxclUint64);
};

template <> struct DataType<bool> : std::integral_constant<gxclDataType_t, gxclBool> {};
template <> struct DataType<std::byte> : std::integral_constant<gxclDataType_t, gxclUint8> {};
template <> struct DataType<float> : std::integral_constant<gxclDataType_t, gxclFloat32> {};
template <> struct DataType<double> : std::integral_constant<gxclDataType_t, gxclFloat64> {};
template <> struct DataType<std::complex<float>> : std::integral_constant<gxclDataType_t, gxclComplex64> {};
template <> struct DataType<std::complex<double>> : std::integral_constant<gxclDataType_t, gxclComplex128> {};

template <class T> inline constexpr gxclDataType_t data_type_v = DataType<std::remove_cv_t<T>>::value;

// ---- Arguments ----
//
// These small types convert implicitly from the plain values. They keep the three forms of a call apart, so that an
// operator is never taken for a count, nor a count for a stream.

// A number of elements.
class Count {
public:
    Count(std::size_t value) noexcept : value_(value) {}
    Count(gxclRedOp_t) = delete;
    Count(gxclDataType_t) = delete;

    operator std::size_t() const noexcept { return value_; }

private:
    std::size_t value_;
};

// A cudaStream_t. The default is CUDA's default stream, which is also right for a host communicator.
class Stream {
public:
    Stream() noexcept = default;

    template <class T, std::enable_if_t<std::is_class_v<T> || std::is_void_v<T>, int> = 0>
    Stream(T *stream) noexcept : handle_(stream) {}

    template <class T, std::enable_if_t<std::is_null_pointer_v<T>, int> = 0> Stream(T) noexcept {}

    void *handle() const noexcept { return handle_; }

private:
    void *handle_ = nullptr;
};

// The tag of a message, written gxcl::Tag{7}. The default is 0.
enum class Tag : std::uint64_t {};

// The rank that a receive takes its message from: a number, or any_source().
struct Source {
    Source(int peer) noexcept : rank(peer) {}

    int rank;
    int *sender = nullptr;
};

// Matches every sender. Unless `sender` is null, it holds the sender's rank when the receive is complete.
inline Source any_source(int *sender = nullptr) noexcept {
    Source source(GXCL_ANY_SOURCE);
    source.sender = sender;
    return source;
}

// A count or a displacement for each rank, in elements: a range of size_t, or a list in braces. It refers to the
// caller's values, which are needed only until the call returns. Empty displacements pack the blocks in rank order.
class PerRank {
public:
    PerRank() noexcept = default;
    PerRank(std::initializer_list<std::size_t> values) noexcept : data_(std::data(values)), size_(values.size()) {}

    template <class Range, class = decltype(std::size(std::declval<const Range &>()))>
    PerRank(const Range &values) noexcept : data_(std::data(values)), size_(std::size(values)) {}

    const std::size_t *data() const noexcept { return size_ == 0 ? nullptr : data_; }
    std::size_t size() const noexcept { return size_; }
    std::size_t operator[](std::size_t rank) const noexcept { return data_[rank]; }

private:
    const std::size_t *data_ = nullptr;
    std::size_t size_ = 0;
};

// The options of a new communicator. Without any, an init takes the defaults, and a child inherits its parent's.
using Config = std::optional<gxclConfig_t>;

// Returns options in which nothing is set.
inline gxclConfig_t default_config() noexcept {
    gxclConfig_t config = GXCL_CONFIG_INITIALIZER;
    return config;
}

// Makes the id of a new communicator. Hand its bytes to every rank.
inline gxclUniqueId unique_id() {
    gxclUniqueId id;
    check(gxclGetUniqueId(&id));
    return id;
}

// The job that a launcher has started this process in.
struct Launch {
    int rank;
    // This is 0 if no launcher has started the process.
    int ranks;
    // This is true if the ranks meet at an address that other hosts can reach.
    bool can_span_hosts;
};

// Tells what Communicator::from_environment would join, without joining it.
inline Launch query_launch() {
    Launch launch{};
    int can_span_hosts = 0;
    check(gxclQueryLaunch(&launch.rank, &launch.ranks, &can_span_hosts));
    launch.can_span_hosts = can_span_hosts != 0;
    return launch;
}

namespace detail {

// ---- Buffers ----

// Leaves a parameter out of type deduction, so that it may be nullptr.
template <class T> using NotDeduced = typename std::enable_if<true, T>::type;

template <class Range> using DataPointer = decltype(std::data(std::declval<Range &>()));

// Enables an overload if all its buffers are contiguous ranges.
template <class... Ranges> using IfRanges = std::enable_if_t<(std::is_pointer_v<DataPointer<Ranges>> && ...), int>;

inline constexpr std::size_t unknown_size = SIZE_MAX;

template <class T> struct Buffer {
    T *data;
    // The size counts elements. That of a pointer is unknown_size.
    std::size_t size;
};

// Describes a pointer or a contiguous range.
template <class Argument> auto buffer(Argument &&argument) {
    using Plain = std::remove_cv_t<std::remove_reference_t<Argument>>;
    if constexpr (std::is_pointer_v<Plain>) {
        return Buffer<std::remove_pointer_t<Plain>>{argument, unknown_size};
    } else {
        // A view such as std::span differs from a container in that its own constness does not reach its elements.
        constexpr bool is_view = std::is_same_v<DataPointer<Plain>, DataPointer<const Plain>>;
        static_assert(std::is_lvalue_reference_v<Argument> || is_view,
                      "a temporary container would be gone before a call in a group or on a stream has used it");
        return Buffer<std::remove_pointer_t<DataPointer<Argument>>>{std::data(argument), std::size(argument)};
    }
}

// The element type of a call with these two buffers.
template <class In, class Out> constexpr gxclDataType_t common_type(Buffer<In>, Buffer<Out>) {
    static_assert(!std::is_const_v<Out>, "the output buffer is const");
    static_assert(std::is_same_v<const In, const Out>, "the input and the output have different element types");
    return data_type_v<Out>;
}

[[noreturn]] inline void throw_wrong_size(const char *call, const char *what, std::size_t size, std::string needed) {
    throw Error(gxclInvalidArgument, std::string(call) + ": " + what + " has " + std::to_string(size) +
                                         " elements, and needs " + std::move(needed));
}

inline void check_size(const char *call, const char *what, std::size_t size, std::size_t needed) {
    if (size != needed) {
        throw_wrong_size(call, what, size, std::to_string(needed));
    }
}

inline void check_room(const char *call, const char *what, std::size_t size, std::size_t needed) {
    if (size < needed) {
        throw_wrong_size(call, what, size, "at least " + std::to_string(needed));
    }
}

inline void check_layout(const char *call, PerRank counts, PerRank displacements, std::size_t ranks) {
    check_size(call, "a list of counts", counts.size(), ranks);
    if (displacements.size() != 0) {
        check_size(call, "a list of displacements", displacements.size(), ranks);
    }
}

// The elements that a buffer needs to hold these blocks, or SIZE_MAX if that overflows.
inline std::size_t extent(PerRank counts, PerRank displacements) noexcept {
    std::size_t end = 0;
    for (std::size_t rank = 0; rank < counts.size(); rank++) {
        if (counts[rank] == 0) {
            continue;
        }
        const std::size_t start = displacements.size() == 0 ? end : displacements[rank];
        if (counts[rank] > SIZE_MAX - start) {
            return SIZE_MAX;
        }
        end = std::max(end, start + counts[rank]);
    }
    return end;
}

// ---- Support for the classes below ----

// Rounds up to whole milliseconds, and keeps even duration::max() in range.
template <class Rep, class Period> std::int64_t to_milliseconds(std::chrono::duration<Rep, Period> time) noexcept {
    constexpr double limit = 1e15;
    const double milliseconds = std::chrono::duration<double, std::milli>(time).count();
    const double rounded = milliseconds < 0 ? std::floor(milliseconds) : std::ceil(milliseconds);
    return static_cast<std::int64_t>(std::fmin(std::fmax(rounded, -limit), limit));
}

// Runs a user's callback. An exception must not unwind into gxcl, so it is reported on stderr and dropped.
template <class Function> void run_callback(const char *name, Function &&function) noexcept {
    try {
        function();
    } catch (const std::exception &error) {
        std::fprintf(stderr, "gxcl: the %s callback threw an exception: %s\n", name, error.what());
    } catch (...) {
        std::fprintf(stderr, "gxcl: the %s callback threw an exception\n", name);
    }
}

// The place where gxcl stores a communicator's handle. It is on the heap and shared, because gxcl writes to it after
// the call has returned if that is in a group or on a non-blocking parent. The group or the parent then keeps it alive.
struct CommHandle {
    gxclComm_t value = nullptr;
    // Communicator::abort may set this from another thread. The stale value stays, and gxcl refuses it.
    std::atomic<bool> is_freed{false};
    std::vector<std::shared_ptr<CommHandle>> deferred_children;

    ~CommHandle() { destroy(); }

    void destroy() noexcept {
        if (value == nullptr || is_freed.exchange(true)) {
            return;
        }
        // A destroy is refused while a call is under way.
        if (gxclCommDestroy(value) != gxclSuccess) {
            gxclCommAbort(value);
        }
    }
};

} // namespace detail

// ---- Requests and groups ----

// A group that runs in the background; see Group::end_async. Its buffers are gxcl's until it is complete.
//
// An empty request, which is one that has been waited for or moved from, counts as complete.
class [[nodiscard]] Request {
public:
    Request() noexcept = default;

    // Takes ownership of a C request.
    explicit Request(gxclRequest_t handle) noexcept : handle_(handle) {}

    Request(Request &&other) noexcept : handle_(other.release()) {}

    // Waits for this object's own request first, as the destructor does.
    Request &operator=(Request &&other) noexcept {
        Request previous(std::exchange(handle_, other.release()));
        return *this;
    }

    // Waits, so that the buffers can be freed safely. Only wait() and wait_for() report a failure.
    ~Request() {
        if (handle_ != nullptr) {
            gxclRequestWait(handle_);
        }
    }

    // Returns whether the group is complete, with success or not. It does not block.
    bool test() const {
        int done = 1;
        if (handle_ != nullptr) {
            check(gxclRequestTest(handle_, &done));
        }
        return done != 0;
    }

    // Blocks until the group is complete, and throws if it has failed. Either way the request is then empty.
    void wait() {
        if (handle_ != nullptr) {
            check(gxclRequestWait(release()));
        }
    }

    // Waits for at most this long. Returns false if the group is still running; otherwise it does as wait().
    template <class Rep, class Period> [[nodiscard]] bool wait_for(std::chrono::duration<Rep, Period> timeout) {
        if (handle_ == nullptr) {
            return true;
        }
        const std::int64_t milliseconds = std::max<std::int64_t>(detail::to_milliseconds(timeout), 0);
        const gxclResult_t result = gxclRequestWaitTimeout(handle_, milliseconds);
        if (result == gxclInProgress) {
            return false;
        }
        handle_ = nullptr;
        check(result);
        return true;
    }

    // Has gxcl's callback thread call the function once, with the group's result. A request may have several.
    // wait() may return before the callback has run, so the callback should own what it uses.
    void on_completion(std::function<void(gxclResult_t)> callback) {
        auto owned = std::make_unique<Callback>(std::move(callback));
        check(gxclRequestSetCallback(handle_, &Request::run_and_delete, owned.get()));
        static_cast<void>(owned.release());
    }

    explicit operator bool() const noexcept { return handle_ != nullptr; }
    gxclRequest_t handle() const noexcept { return handle_; }

    // Gives up ownership of the C request.
    gxclRequest_t release() noexcept { return std::exchange(handle_, nullptr); }

private:
    using Callback = std::function<void(gxclResult_t)>;

    static void run_and_delete(gxclResult_t result, void *user) noexcept {
        const std::unique_ptr<Callback> callback(static_cast<Callback *>(user));
        detail::run_callback("completion", [&] { (*callback)(result); });
    }

    gxclRequest_t handle_ = nullptr;
};

// Collects this thread's calls from its construction to its end, and then runs them together. Groups nest.
//
// Declare the buffers and the communicators before the group, so that they outlive it.
class Group {
public:
    Group() {
        check(gxclGroupStart());
        if (outermost() == nullptr) {
            outermost() = this;
        }
    }

    Group(const Group &) = delete;
    Group &operator=(const Group &) = delete;

    // Ends a group that is still open, and throws if that fails. While an exception unwinds, it discards the group
    // instead: none of its calls runs, and no peer is waited for.
    ~Group() noexcept(false) {
        if (!is_open_) {
            return;
        }
        if (std::uncaught_exceptions() > exceptions_at_start_) {
            mark_closed();
            discard_c_group();
        } else {
            end();
        }
    }

    // Ends the group. The outermost end runs the calls, and blocks until they are complete.
    void end() {
        check_open();
        mark_closed();
        check(gxclGroupEnd());
    }

    // Ends the outermost group without waiting, on host communicators. If it throws, the group has been discarded.
    Request end_async() {
        check_open();
        mark_closed();
        gxclRequest_t request = nullptr;
        const gxclResult_t result = gxclGroupEndAsync(&request);
        if (result != gxclSuccess) {
            const Error error(result, gxclGetLastError(nullptr));
            // A nested group is refused in this way, and stays open. If no group is left open, discarding does nothing.
            if (result == gxclInvalidUsage) {
                discard_c_group();
            }
            throw error;
        }
        return Request(request);
    }

private:
    friend class Communicator;

    static Group *&outermost() noexcept {
        static thread_local Group *group = nullptr;
        return group;
    }

    // A group with a refused call runs nothing, and a barrier without a communicator is always refused. The groups
    // that enclose this one fail too.
    static void discard_c_group() noexcept {
        gxclBarrier(nullptr, nullptr);
        gxclGroupEnd();
    }

    void check_open() const {
        if (!is_open_) {
            throw Error(gxclInvalidUsage, "this gxcl::Group has been ended already");
        }
    }

    void mark_closed() noexcept {
        is_open_ = false;
        if (outermost() == this) {
            outermost() = nullptr;
        }
    }

    bool is_open_ = true;
    int exceptions_at_start_ = std::uncaught_exceptions();
    std::vector<std::shared_ptr<detail::CommHandle>> new_communicators_;
};

// ---- Communicators ----

// One rank of a communicator, which the destructor frees. An empty one holds none, and gxcl refuses calls on it.
//
// With `blocking = 0` in the config, calls and inits return before they are complete; poll status().
class Communicator {
public:
    Communicator() noexcept = default;

    // Takes ownership of a C communicator.
    explicit Communicator(gxclComm_t comm) : handle_(std::make_shared<detail::CommHandle>()) { handle_->value = comm; }

    Communicator(Communicator &&) noexcept = default;

    Communicator &operator=(Communicator &&other) noexcept {
        Communicator previous;
        previous.handle_ = std::exchange(handle_, std::move(other.handle_));
        return *this;
    }

    // Destroys the communicator, or aborts it if a call is under way.
    ~Communicator() {
        if (handle_) {
            handle_->destroy();
        }
    }

    // Joins the communicator that `id` names.
    static Communicator from_id(const gxclUniqueId &id, int rank, int ranks, Config config = {}) {
        return create(nullptr, [&](gxclComm_t *comm) {
            return gxclCommInitRankConfig(comm, ranks, id, rank, pointer_to(config));
        });
    }

    // Joins the job that `gxcl run`, mpirun, srun or torchrun has started. Without a launcher there is one rank.
    static Communicator from_environment(Config config = {}) {
        return create(nullptr, [&](gxclComm_t *comm) { return gxclCommInitFromEnvConfig(comm, pointer_to(config)); });
    }

    // Makes all ranks of a communicator in this process. `devices` is empty, or has the GPU of each rank.
    static std::vector<Communicator> init_all(int ranks, const std::vector<int> &devices = {}) {
        const auto count = static_cast<std::size_t>(std::clamp(ranks, 0, max_ranks));
        if (!devices.empty()) {
            detail::check_size("init_all", "the list of devices", devices.size(), count);
        }
        // Everything is allocated first, so that no handle can be lost. gxcl refuses a number that was clamped.
        std::vector<gxclComm_t> handles(std::max<std::size_t>(count, 1));
        std::vector<Communicator> comms;
        for (std::size_t rank = 0; rank < count; rank++) {
            comms.emplace_back(gxclComm_t{});
        }
        check(gxclCommInitAll(handles.data(), ranks, devices.empty() ? nullptr : devices.data()));
        for (std::size_t rank = 0; rank < count; rank++) {
            comms[rank].handle_->value = handles[rank];
        }
        return comms;
    }

    // Makes a communicator of the ranks that give the same color. The result is empty for GXCL_SPLIT_NOCOLOR.
    Communicator split(int color, int key = 0, Config config = {}) const {
        return create(this, [&](gxclComm_t *child) {
            return gxclCommSplit(handle(), color, key, child, pointer_to(config));
        });
    }

    // Makes a communicator without the excluded ranks. Only the others call it.
    Communicator shrink(std::vector<int> excluded, int flags = GXCL_SHRINK_DEFAULT, Config config = {}) const {
        const int count = static_cast<int>(excluded.size());
        return create(this, [&](gxclComm_t *child) {
            return gxclCommShrink(handle(), excluded.data(), count, child, pointer_to(config), flags);
        });
    }

    // Revokes this communicator, agrees with the other ranks on which have failed, and makes one of the rest. Every rank
    // that can calls it.
    Communicator shrink_to_survivors(Config config = {}) const {
        return create(this, [&](gxclComm_t *child) {
            return gxclCommShrinkToSurvivors(handle(), child, pointer_to(config));
        });
    }

    // Makes the id for one grow(). One rank calls it, and hands the id to the newcomers.
    gxclUniqueId grow_id() const {
        gxclUniqueId id;
        check(gxclCommGetUniqueId(handle(), &id));
        return id;
    }

    // Makes a communicator of these ranks and newcomers, `ranks` in all. The rank that made the id gives it.
    Communicator grow(int ranks, std::optional<gxclUniqueId> id = {}, Config config = {}) const {
        return create(this, [&](gxclComm_t *child) {
            return gxclCommGrow(handle(), ranks, pointer_to(id), -1, child, pointer_to(config));
        });
    }

    // Joins as a newcomer while the other ranks call grow().
    static Communicator from_grow_id(const gxclUniqueId &id, int rank, int ranks, Config config = {}) {
        return create(nullptr, [&](gxclComm_t *comm) {
            return gxclCommGrow(nullptr, ranks, &id, rank, comm, pointer_to(config));
        });
    }

    // Reports any mismatch in the calls so far. Only queries may follow.
    void finalize() const { check(gxclCommFinalize(handle())); }

    // Ends this rank's calls without freeing the communicator. Any thread may call it.
    void revoke() const { check(gxclCommRevoke(handle(), GXCL_REVOKE_DEFAULT)); }

    // Frees the communicator without waiting for peers; a call that is under way throws. Any thread may call it.
    void abort() const {
        if (handle() != nullptr && !handle_->is_freed.exchange(true)) {
            check(gxclCommAbort(handle()));
        }
    }

    // -- Queries and limits --

    explicit operator bool() const noexcept { return handle() != nullptr && !handle_->is_freed; }

    // Returns the C handle, for the calls that this header does not wrap.
    gxclComm_t handle() const noexcept { return handle_ ? handle_->value : nullptr; }

    // Gives up ownership of the C handle.
    gxclComm_t release() noexcept { return handle_ ? std::exchange(handle_->value, nullptr) : nullptr; }

    int rank() const { return query(gxclCommUserRank); }
    int size() const { return query(gxclCommCount); }

    // Returns the CUDA device, or -1 on the host.
    int device() const { return query(gxclCommCuDevice); }

    // Returns gxclSuccess, gxclInProgress, or the error that has ended the communicator. check() throws the last.
    gxclResult_t status() const {
        gxclResult_t result = gxclSuccess;
        check(gxclCommGetAsyncError(handle(), &result));
        return result;
    }

    // Lists the ranks that this one knows to be gone or silent, in ascending order.
    std::vector<int> failed_ranks() const {
        const int capacity = size();
        std::vector<int> failed(static_cast<std::size_t>(capacity));
        int count = 0;
        check(gxclCommGetFailedRanks(handle(), failed.data(), capacity, &count));
        failed.resize(static_cast<std::size_t>(count));
        return failed;
    }

    // Returns what this rank has done so far, in all and with one peer.
    gxclCounters_t counters() const {
        gxclCounters_t values = GXCL_COUNTERS_INITIALIZER;
        check(gxclCommGetCounters(handle(), &values));
        return values;
    }

    gxclPeerCounters_t peer_counters(int peer) const {
        gxclPeerCounters_t values = GXCL_PEER_COUNTERS_INITIALIZER;
        check(gxclCommGetPeerCounters(handle(), peer, &values));
        return values;
    }

    // Limits how long a call waits for a live peer to make its own. Zero means no limit.
    template <class Rep, class Period> void set_timeout(std::chrono::duration<Rep, Period> timeout) const {
        check(gxclCommSetTimeout(handle(), detail::to_milliseconds(timeout)));
    }

    // Limits how long each hop of a call may take once the peers are in it. Zero means no limit.
    template <class Rep, class Period> void set_hop_budget(std::chrono::duration<Rep, Period> budget) const {
        check(gxclCommSetHopBudget(handle(), detail::to_milliseconds(budget)));
    }

    // Creates a compressed sum for all_reduce. It lasts as long as the communicator, so create it once.
    [[nodiscard]] gxclRedOp_t compressed_sum(gxclCompression_t format) const {
        gxclRedOp_t op = gxclSum;
        check(gxclRedOpCreateCompressedSum(&op, format, handle()));
        return op;
    }

    void barrier(Stream stream = {}) const { check(gxclBarrier(handle(), stream.handle())); }

    // -- All-reduce. The two ranges have one size. --

    void all_reduce(const void *input, void *output, Count count, gxclDataType_t type, gxclRedOp_t op = gxclSum,
                    Stream stream = {}) const {
        check(gxclAllReduce(input, output, count, type, op, handle(), stream.handle()));
    }

    template <class T>
    void all_reduce(const T *input, T *output, Count count, gxclRedOp_t op = gxclSum, Stream stream = {}) const {
        all_reduce(input, output, count, data_type_v<T>, op, stream);
    }

    template <class In, class Out, detail::IfRanges<In, Out> = 0>
    void all_reduce(In &&input, Out &&output, gxclRedOp_t op = gxclSum, Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<In>(input));
        const auto out = detail::buffer(std::forward<Out>(output));
        detail::check_size("all_reduce", "the output", out.size, in.size);
        all_reduce(in.data, out.data, in.size, detail::common_type(in, out), op, stream);
    }

    // The forms with one buffer work in place.
    void all_reduce(void *data, Count count, gxclDataType_t type, gxclRedOp_t op = gxclSum, Stream stream = {}) const {
        all_reduce(data, data, count, type, op, stream);
    }

    template <class T> void all_reduce(T *data, Count count, gxclRedOp_t op = gxclSum, Stream stream = {}) const {
        all_reduce(data, data, count, data_type_v<T>, op, stream);
    }

    template <class Range, detail::IfRanges<Range> = 0>
    void all_reduce(Range &&data, gxclRedOp_t op = gxclSum, Stream stream = {}) const {
        const auto both = detail::buffer(std::forward<Range>(data));
        all_reduce(both.data, both.data, both.size, detail::common_type(both, both), op, stream);
    }

    // -- Broadcast. On the root, the two ranges have one size; elsewhere the input is ignored. --

    void broadcast(const void *input, void *output, Count count, gxclDataType_t type, int root,
                   Stream stream = {}) const {
        check(gxclBroadcast(input, output, count, type, root, handle(), stream.handle()));
    }

    template <class T>
    void broadcast(const detail::NotDeduced<T> *input, T *output, Count count, int root, Stream stream = {}) const {
        broadcast(input, output, count, data_type_v<T>, root, stream);
    }

    template <class In, class Out, detail::IfRanges<In, Out> = 0>
    void broadcast(In &&input, Out &&output, int root, Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<In>(input));
        const auto out = detail::buffer(std::forward<Out>(output));
        if (rank() == root) {
            detail::check_size("broadcast", "the input", in.size, out.size);
        }
        broadcast(in.data, out.data, out.size, detail::common_type(in, out), root, stream);
    }

    // The forms with one buffer work in place.
    void broadcast(void *data, Count count, gxclDataType_t type, int root, Stream stream = {}) const {
        broadcast(data, data, count, type, root, stream);
    }

    template <class T> void broadcast(T *data, Count count, int root, Stream stream = {}) const {
        broadcast(data, data, count, data_type_v<T>, root, stream);
    }

    template <class Range, detail::IfRanges<Range> = 0>
    void broadcast(Range &&data, int root, Stream stream = {}) const {
        const auto both = detail::buffer(std::forward<Range>(data));
        broadcast(both.data, both.data, both.size, detail::common_type(both, both), root, stream);
    }

    // -- Reduce. On the root, the two ranges have one size; elsewhere the output is ignored. --

    void reduce(const void *input, void *output, Count count, gxclDataType_t type, gxclRedOp_t op, int root,
                Stream stream = {}) const {
        check(gxclReduce(input, output, count, type, op, root, handle(), stream.handle()));
    }

    template <class T>
    void reduce(const T *input, detail::NotDeduced<T> *output, Count count, gxclRedOp_t op, int root,
                Stream stream = {}) const {
        reduce(input, output, count, data_type_v<T>, op, root, stream);
    }

    template <class In, class Out, detail::IfRanges<In, Out> = 0>
    void reduce(In &&input, Out &&output, gxclRedOp_t op, int root, Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<In>(input));
        const auto out = detail::buffer(std::forward<Out>(output));
        if (rank() == root) {
            detail::check_size("reduce", "the output", out.size, in.size);
        }
        reduce(in.data, out.data, in.size, detail::common_type(in, out), op, root, stream);
    }

    // -- All-gather. The output holds one input for each rank. --

    void all_gather(const void *input, void *output, Count count, gxclDataType_t type, Stream stream = {}) const {
        check(gxclAllGather(input, output, count, type, handle(), stream.handle()));
    }

    template <class T> void all_gather(const T *input, T *output, Count count, Stream stream = {}) const {
        all_gather(input, output, count, data_type_v<T>, stream);
    }

    template <class In, class Out, detail::IfRanges<In, Out> = 0>
    void all_gather(In &&input, Out &&output, Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<In>(input));
        const auto out = detail::buffer(std::forward<Out>(output));
        detail::check_size("all_gather", "the output", out.size, in.size * rank_count());
        all_gather(in.data, out.data, in.size, detail::common_type(in, out), stream);
    }

    // -- Reduce-scatter. The input holds one output for each rank, and `count` is the size of the output. --

    void reduce_scatter(const void *input, void *output, Count count, gxclDataType_t type, gxclRedOp_t op = gxclSum,
                        Stream stream = {}) const {
        check(gxclReduceScatter(input, output, count, type, op, handle(), stream.handle()));
    }

    template <class T>
    void reduce_scatter(const T *input, T *output, Count count, gxclRedOp_t op = gxclSum, Stream stream = {}) const {
        reduce_scatter(input, output, count, data_type_v<T>, op, stream);
    }

    template <class In, class Out, detail::IfRanges<In, Out> = 0>
    void reduce_scatter(In &&input, Out &&output, gxclRedOp_t op = gxclSum, Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<In>(input));
        const auto out = detail::buffer(std::forward<Out>(output));
        detail::check_size("reduce_scatter", "the input", in.size, out.size * rank_count());
        reduce_scatter(in.data, out.data, out.size, detail::common_type(in, out), op, stream);
    }

    // -- Gather. The root's output holds one input for each rank; elsewhere the output is ignored. --

    void gather(const void *input, void *output, Count count, gxclDataType_t type, int root, Stream stream = {}) const {
        check(gxclGather(input, output, count, type, root, handle(), stream.handle()));
    }

    template <class T>
    void gather(const T *input, detail::NotDeduced<T> *output, Count count, int root, Stream stream = {}) const {
        gather(input, output, count, data_type_v<T>, root, stream);
    }

    template <class In, class Out, detail::IfRanges<In, Out> = 0>
    void gather(In &&input, Out &&output, int root, Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<In>(input));
        const auto out = detail::buffer(std::forward<Out>(output));
        if (rank() == root) {
            detail::check_size("gather", "the output", out.size, in.size * rank_count());
        }
        gather(in.data, out.data, in.size, detail::common_type(in, out), root, stream);
    }

    // -- Scatter. The root's input holds one output for each rank; elsewhere the input is ignored. --

    void scatter(const void *input, void *output, Count count, gxclDataType_t type, int root,
                 Stream stream = {}) const {
        check(gxclScatter(input, output, count, type, root, handle(), stream.handle()));
    }

    template <class T>
    void scatter(const detail::NotDeduced<T> *input, T *output, Count count, int root, Stream stream = {}) const {
        scatter(input, output, count, data_type_v<T>, root, stream);
    }

    template <class In, class Out, detail::IfRanges<In, Out> = 0>
    void scatter(In &&input, Out &&output, int root, Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<In>(input));
        const auto out = detail::buffer(std::forward<Out>(output));
        if (rank() == root) {
            detail::check_size("scatter", "the input", in.size, out.size * rank_count());
        }
        scatter(in.data, out.data, out.size, detail::common_type(in, out), root, stream);
    }

    // -- All-to-all. Both buffers hold one block for each rank, and `count` is the size of a block. --

    void all_to_all(const void *input, void *output, Count count, gxclDataType_t type, Stream stream = {}) const {
        check(gxclAlltoAll(input, output, count, type, handle(), stream.handle()));
    }

    template <class T> void all_to_all(const T *input, T *output, Count count, Stream stream = {}) const {
        all_to_all(input, output, count, data_type_v<T>, stream);
    }

    template <class In, class Out, detail::IfRanges<In, Out> = 0>
    void all_to_all(In &&input, Out &&output, Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<In>(input));
        const auto out = detail::buffer(std::forward<Out>(output));
        const std::size_t ranks = rank_count();
        if (in.size % ranks != 0) {
            detail::throw_wrong_size("all_to_all", "the input", in.size, "a multiple of " + std::to_string(ranks));
        }
        detail::check_size("all_to_all", "the output", out.size, in.size);
        all_to_all(in.data, out.data, in.size / ranks, detail::common_type(in, out), stream);
    }

    // -- Variable counts. Each typed buffer is a pointer, or a range with room for its blocks. --

    void all_to_all_v(const void *input, PerRank input_counts, PerRank input_displacements, void *output,
                      PerRank output_counts, PerRank output_displacements, gxclDataType_t type,
                      Stream stream = {}) const {
        detail::check_layout("all_to_all_v", input_counts, input_displacements, rank_count());
        detail::check_layout("all_to_all_v", output_counts, output_displacements, rank_count());
        check(gxclAlltoAllv(input, input_counts.data(), input_displacements.data(), output, output_counts.data(),
                            output_displacements.data(), type, handle(), stream.handle()));
    }

    template <class In, class Out>
    void all_to_all_v(In &&input, PerRank input_counts, PerRank input_displacements, Out &&output,
                      PerRank output_counts, PerRank output_displacements, Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<In>(input));
        const auto out = detail::buffer(std::forward<Out>(output));
        check_blocks_fit("all_to_all_v", "the input", in.size, input_counts, input_displacements);
        check_blocks_fit("all_to_all_v", "the output", out.size, output_counts, output_displacements);
        all_to_all_v(in.data, input_counts, input_displacements, out.data, output_counts, output_displacements,
                     detail::common_type(in, out), stream);
    }

    void all_gather_v(const void *input, void *output, PerRank counts, PerRank displacements, gxclDataType_t type,
                      Stream stream = {}) const {
        detail::check_layout("all_gather_v", counts, displacements, rank_count());
        check(gxclAllGatherv(input, output, counts.data(), displacements.data(), type, handle(), stream.handle()));
    }

    template <class In, class Out>
    void all_gather_v(In &&input, Out &&output, PerRank counts, PerRank displacements = {}, Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<In>(input));
        const auto out = detail::buffer(std::forward<Out>(output));
        check_blocks_fit("all_gather_v", "the output", out.size, counts, displacements);
        detail::check_room("all_gather_v", "the input", in.size, counts[static_cast<std::size_t>(rank())]);
        all_gather_v(in.data, out.data, counts, displacements, detail::common_type(in, out), stream);
    }

    void reduce_scatter_v(const void *input, void *output, PerRank counts, gxclDataType_t type,
                          gxclRedOp_t op = gxclSum, Stream stream = {}) const {
        detail::check_layout("reduce_scatter_v", counts, {}, rank_count());
        check(gxclReduceScatterv(input, output, counts.data(), type, op, handle(), stream.handle()));
    }

    template <class In, class Out>
    void reduce_scatter_v(In &&input, Out &&output, PerRank counts, gxclRedOp_t op = gxclSum,
                          Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<In>(input));
        const auto out = detail::buffer(std::forward<Out>(output));
        check_blocks_fit("reduce_scatter_v", "the input", in.size, counts, {});
        detail::check_room("reduce_scatter_v", "the output", out.size, counts[static_cast<std::size_t>(rank())]);
        reduce_scatter_v(in.data, out.data, counts, detail::common_type(in, out), op, stream);
    }

    // -- Send and receive. Both sides name the same number of bytes. --

    void send(const void *data, Count count, gxclDataType_t type, int peer, Tag tag = {}, Stream stream = {}) const {
        check(gxclSendTagged(data, count, type, peer, static_cast<std::uint64_t>(tag), handle(), stream.handle()));
    }

    template <class T> void send(const T *data, Count count, int peer, Tag tag = {}, Stream stream = {}) const {
        send(data, count, data_type_v<T>, peer, tag, stream);
    }

    template <class Range, detail::IfRanges<Range> = 0>
    void send(Range &&data, int peer, Tag tag = {}, Stream stream = {}) const {
        const auto in = detail::buffer(std::forward<Range>(data));
        send(in.data, in.size, peer, tag, stream);
    }

    void recv(void *data, Count count, gxclDataType_t type, Source source, Tag tag = {}, Stream stream = {}) const {
        check(gxclRecvTagged(data, count, type, source.rank, static_cast<std::uint64_t>(tag), source.sender, handle(),
                             stream.handle()));
    }

    template <class T> void recv(T *data, Count count, Source source, Tag tag = {}, Stream stream = {}) const {
        recv(data, count, data_type_v<T>, source, tag, stream);
    }

    template <class Range, detail::IfRanges<Range> = 0>
    void recv(Range &&data, Source source, Tag tag = {}, Stream stream = {}) const {
        const auto out = detail::buffer(std::forward<Range>(data));
        recv(out.data, out.size, detail::common_type(out, out), source, tag, stream);
    }

private:
    static constexpr int max_ranks = 4096;

    template <class T> static T *pointer_to(std::optional<T> &value) noexcept { return value ? &*value : nullptr; }

    // Runs `init`, a C call that stores a new handle at once or later, and keeps the place for that alive meanwhile.
    template <class Init> static Communicator create(const Communicator *parent, Init init) {
        Communicator comm(gxclComm_t{});
        Group *group = Group::outermost();
        if (group != nullptr) {
            group->new_communicators_.push_back(comm.handle_);
        }
        const bool has_parent = parent != nullptr && parent->handle_;
        if (has_parent) {
            parent->handle_->deferred_children.push_back(comm.handle_);
        }
        const gxclResult_t result = init(&comm.handle_->value);
        const bool is_deferred = result == gxclInProgress || (result == gxclSuccess && group != nullptr);
        if (has_parent && !is_deferred) {
            parent->handle_->deferred_children.pop_back();
        }
        check(result);
        return comm;
    }

    int query(gxclResult_t (*function)(gxclComm_t, int *)) const {
        int value = 0;
        check(function(handle(), &value));
        return value;
    }

    std::size_t rank_count() const { return static_cast<std::size_t>(size()); }

    void check_blocks_fit(const char *call, const char *what, std::size_t elements, PerRank counts,
                          PerRank displacements) const {
        detail::check_layout(call, counts, displacements, rank_count());
        detail::check_room(call, what, elements, detail::extent(counts, displacements));
    }

    std::shared_ptr<detail::CommHandle> handle_;
};

// ---- Logging ----

// The levels are NCCL's. GXCL_DEBUG chooses which of them are logged.
enum class LogLevel : int { version = 1, warning = 2, info = 3 };

// The callback gets one line at a time, on any thread, and must not use a communicator.
// A named range of this thread in a rank's timeline, from its construction to its end.
class Range {
public:
    Range(const Communicator &comm, const char *name) : comm_(comm.handle()) { check(gxclRangePush(name, comm_)); }

    Range(const Range &) = delete;
    Range &operator=(const Range &) = delete;

    // It fails only if the communicator has ended, and so has no timeline any more.
    ~Range() { static_cast<void>(gxclRangePop(comm_)); }

private:
    gxclComm_t comm_;
};

// The line has no newline, and is valid only during the call.
using LogCallback = std::function<void(LogLevel level, std::string_view line)>;

namespace detail {

// Holds the log callback. A thread that logs takes its own reference, so the callback may be replaced meanwhile.
class LogSink {
public:
    // The sink is never destroyed, since gxcl's threads may log while the program exits.
    static LogSink &instance() {
        static LogSink *const sink = new LogSink;
        return *sink;
    }

    void set(LogCallback callback) {
        auto replacement = callback ? std::make_shared<LogCallback>(std::move(callback)) : nullptr;
        const std::lock_guard<std::mutex> lock(mutex_);
        callback_.swap(replacement);
    }

    static void write(int level, const char *line, void *user) noexcept {
        run_callback("log", [&] {
            if (const auto callback = static_cast<LogSink *>(user)->get()) {
                (*callback)(static_cast<LogLevel>(level), line);
            }
        });
    }

private:
    std::shared_ptr<LogCallback> get() {
        const std::lock_guard<std::mutex> lock(mutex_);
        return callback_;
    }

    std::mutex mutex_;
    std::shared_ptr<LogCallback> callback_;
};

} // namespace detail

// Sends the process's log lines to a function. An empty function sends them to stderr again.
inline void set_log_callback(LogCallback callback) {
    detail::LogSink &sink = detail::LogSink::instance();
    if (callback) {
        sink.set(std::move(callback));
        check(gxclSetLogCallback(&detail::LogSink::write, &sink));
    } else {
        check(gxclSetLogCallback(nullptr, nullptr));
        sink.set(nullptr);
    }
}

} // namespace gxcl

#endif // GXCL_HPP
