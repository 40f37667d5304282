#include "common/settings.hpp"

#include <gxcl.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <fstream>

namespace ggml_gxcl {

namespace {

std::string exact_variable(const char *name) {
    const char *value = std::getenv(name);
    return value == nullptr ? "" : value;
}

std::string trimmed(const std::string &text) {
    const char *spaces = " \t\r\n";
    const std::size_t first = text.find_first_not_of(spaces);
    if (first == std::string::npos) {
        return "";
    }
    return text.substr(first, text.find_last_not_of(spaces) + 1 - first);
}

std::string lower_case(std::string text) {
    for (char &letter : text) {
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    return text;
}

// Launchers pass variables on without a shell, and the home folder can differ from host to host.
std::filesystem::path with_home_expanded(const std::string &path) {
    if (path.rfind("~/", 0) != 0) {
        return path;
    }
    const std::filesystem::path home = exact_variable("HOME");
    require(!home.empty(), "GXCL_GGML_CACHE starts with ~, but HOME is not set");
    return home / path.substr(2);
}

// llama.cpp takes 0 and negative numbers to mean all cores, which for us is the default.
int leading_thread_count(const std::string &text) {
    const std::string number = trimmed(text);
    int threads = 0;
    std::from_chars(number.data(), number.data() + number.size(), threads);
    return std::max(threads, 0);
}

std::uint64_t read_compression() {
    const std::string value = trimmed(exact_variable("GXCL_COMPRESSION"));
    const std::string keyword = lower_case(value);
    if (keyword == "bf16") {
        return gxclCompressionBf16;
    }
    if (keyword == "int8") {
        return gxclCompressionInt8;
    }
    require(keyword.empty() || keyword == "none", "GXCL_COMPRESSION is \"", value,
            "\", and must be none, bf16 or int8");
    return 0;
}

std::vector<std::string> own_arguments() {
    std::ifstream file("/proc/self/cmdline");
    std::vector<std::string> arguments;
    for (std::string argument; std::getline(file, argument, '\0');) {
        arguments.push_back(argument);
    }
    return arguments;
}

} // namespace

Settings Settings::from_process() {
    Settings settings;
    settings.device_name = trimmed(exact_variable("GXCL_GGML_DEVICE"));
    settings.cache_folder = with_home_expanded(exact_variable("GXCL_GGML_CACHE"));

    const std::string limit = trimmed(exact_variable("GXCL_GGML_CACHE_LIMIT"));
    if (!limit.empty()) {
        settings.cache_limit = parse_size("GXCL_GGML_CACHE_LIMIT", limit);
    }

    const std::string repack = trimmed(exact_variable("GXCL_GGML_REPACK"));
    require(repack.empty() || repack == "0" || repack == "1", "GXCL_GGML_REPACK is \"", repack,
            "\", and must be 0 or 1");
    settings.repacks_weights = repack != "0";
    settings.compression = read_compression();

    // With -sm tensor, llama.cpp does not tell a back end the number of threads, so we read it where llama.cpp does.
    settings.threads = threads_in_arguments(own_arguments());
    if (settings.threads == 0) {
        settings.threads = leading_thread_count(exact_variable("LLAMA_ARG_THREADS"));
    }
    return settings;
}

std::uint64_t parse_size(const char *variable, const std::string &text) {
    double number = -1;
    const char *end = text.data() + text.size();
    const char *unit_start = std::from_chars(text.data(), end, number, std::chars_format::fixed).ptr;
    const std::string unit = lower_case(trimmed(std::string(unit_start, end)));

    double scale = 1;
    for (const std::string prefix : {"k", "m", "g", "t"}) {
        scale *= 1024;
        const bool is_unit = unit == prefix || unit == prefix + "b" || unit == prefix + "ib";
        const bool is_in_range = number >= 0 && number * scale < 0x1p63;
        if (is_unit && is_in_range) {
            return static_cast<std::uint64_t>(number * scale);
        }
    }
    const bool is_plain_bytes = unit.empty() || unit == "b";
    // A small number without a unit was probably meant as gigabytes.
    const bool is_plausible = number == 0 || (number >= 1 << 20 && number < 0x1p63);
    require(is_plain_bytes && is_plausible, variable, " is \"", text, "\", and must be a size such as 20G or 500M");
    return static_cast<std::uint64_t>(number);
}

int threads_in_arguments(const std::vector<std::string> &arguments) {
    int threads = 0;
    for (std::size_t index = 1; index + 1 < arguments.size(); index++) {
        if (arguments[index] == "-t" || arguments[index] == "--threads") {
            threads = leading_thread_count(arguments[index + 1]);
        }
    }
    return threads;
}

} // namespace ggml_gxcl
