// The checks that the C++ tests share. A failed check ends the program.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>

#define CHECK(condition) check_that((condition), #condition, __FILE__, __LINE__)

// Checks that a statement throws, with these words in its message.
#define CHECK_THROWS(words, ...) check_throws([&] { __VA_ARGS__; }, words, __FILE__, __LINE__)

#define RUN(test) (std::printf("%s\n", #test), std::fflush(stdout), test)

inline void check_that(bool condition, const std::string &description, const char *file, int line) {
    if (!condition) {
        std::fprintf(stderr, "%s:%d: failed: %s\n", file, line, description.c_str());
        std::_Exit(EXIT_FAILURE);
    }
}

template <class Statement>
void check_throws(Statement statement, const std::string &words, const char *file, int line) {
    std::string message = "no exception";
    try {
        statement();
    } catch (const std::exception &error) {
        message = error.what();
    }
    check_that(message.find(words) != std::string::npos, "expected \"" + words + "\", and got: " + message, file, line);
}
