// What the tests of gxcl.hpp share. They run under `gxcl run -n 3`.
#ifndef CHECK_HPP
#define CHECK_HPP

#include <gxcl.hpp>

#include "../check.h"

inline constexpr int RANKS = 3;

// Checks that a statement throws a gxcl::Error with this result, and with these words in its message.
#define THROWS(statement, expected_result, words)     \
    do {                                              \
        bool has_thrown = false;                      \
        try {                                         \
            statement;                                \
        } catch (const gxcl::Error &error) {          \
            has_thrown = true;                        \
            CHECK(error.result() == expected_result); \
            CHECK(strstr(error.what(), words));       \
        }                                             \
        CHECK(has_thrown);                            \
    } while (0)

void test_collectives(const gxcl::Communicator &world);
void test_groups_and_requests(const gxcl::Communicator &world);
void test_lifecycle(const gxcl::Communicator &world);

#endif
