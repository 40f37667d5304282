#include "json.h"

#include <stdlib.h>
#include <string.h>

static const char *skip_space(const char *at) { return at + strspn(at, " \t\r\n"); }

static const char *skip_string(const char *at) {
    for (at++; *at && *at != '"'; at++)
        if (*at == '\\' && at[1]) at++;
    return *at ? at + 1 : at;
}

const char *json_first(const char *container) {
    if (!container) return NULL;
    const char *at = skip_space(container);
    if (*at != '{' && *at != '[') return NULL;
    at = skip_space(at + 1);
    return strchr("}]", *at) ? NULL : at;
}

const char *json_next(const char *at) {
    for (long depth = 0; at && *at && depth >= 0;) {
        if (depth == 0 && (*at == ',' || *at == ':')) return skip_space(at + 1);
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        at = *at == '"' ? skip_string(at) : at + 1;
    }
    return NULL;
}

const char *json_find(const char *object, const char *key) {
    size_t length = strlen(key);
    for (const char *at = json_first(object); at; at = json_next(json_next(at)))
        if (*at == '"' && strncmp(at + 1, key, length) == 0 && at[length + 1] == '"') return json_next(at);
    return NULL;
}

double json_number(const char *value) { return value && *value >= '0' && *value <= '9' ? strtod(value, NULL) : -1; }

unsigned utf8_character(const char **at) {
    unsigned code = (unsigned char)*(*at)++;
    int more = code >= 0xf0 ? 3 : code >= 0xe0 ? 2 : code >= 0xc0 ? 1 : 0;
    if (more) code &= 0x3fu >> more;
    for (; more && (**at & 0xc0) == 0x80; more--) code = code << 6 | (*(*at)++ & 0x3fu);
    return code;
}

unsigned json_character(const char **at) {
    if (**at != '\\' || !(*at)[1]) return utf8_character(at);
    char kind = (*at)[1], digits[5] = {0};
    *at += 2;
    if (kind != 'u') return kind == 'n' ? '\n' : kind == 't' ? '\t' : kind == 'r' ? '\r' : (unsigned char)kind;
    for (int i = 0; i < 4 && **at; i++) digits[i] = *(*at)++;
    return (unsigned)strtoul(digits, NULL, 16);
}
