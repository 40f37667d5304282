/* Walks JSON text in place, without building a tree. */
#include "json.h"

#include <stdlib.h>
#include <string.h>

static const char *skip_space(const char *text) { return text + strspn(text, " \t\r\n"); }

static const char *skip_string(const char *opening_quote) {
    const char *text = opening_quote + 1;
    while (*text && *text != '"') {
        const int is_escape = text[0] == '\\' && text[1] != '\0';
        text += is_escape ? 2 : 1;
    }
    return *text ? text + 1 : text;
}

const char *json_first(const char *container) {
    if (!container) return NULL;
    const char *bracket = skip_space(container);
    if (*bracket != '{' && *bracket != '[') return NULL;
    const char *first = skip_space(bracket + 1);
    if (*first == '}' || *first == ']' || *first == '\0') return NULL;
    return first;
}

const char *json_next(const char *value) {
    if (!value) return NULL;
    long depth = 0;
    const char *text = value;
    while (*text && depth >= 0) {
        if (depth == 0 && (*text == ',' || *text == ':')) return skip_space(text + 1);
        if (*text == '{' || *text == '[') depth++;
        if (*text == '}' || *text == ']') depth--;
        text = *text == '"' ? skip_string(text) : text + 1;
    }
    return NULL;
}

const char *json_next_key(const char *key) { return json_next(json_next(key)); }

const char *json_find(const char *object, const char *key) {
    const size_t length = strlen(key);
    for (const char *quoted = json_first(object); quoted; quoted = json_next_key(quoted)) {
        const int matches = quoted[0] == '"' && strncmp(quoted + 1, key, length) == 0 && quoted[length + 1] == '"';
        if (matches) return json_next(quoted);
    }
    return NULL;
}

double json_number(const char *value) {
    if (!value || *value < '0' || *value > '9') return -1;
    return strtod(value, NULL);
}

static int continuation_bytes_after(unsigned first_byte) {
    if (first_byte >= 0xf0) return 3;
    if (first_byte >= 0xe0) return 2;
    if (first_byte >= 0xc0) return 1;
    return 0;
}

unsigned utf8_read_character(const char **cursor) {
    const unsigned char *bytes = (const unsigned char *)*cursor;
    const int continuations = continuation_bytes_after(bytes[0]);
    unsigned code = continuations == 0 ? bytes[0] : bytes[0] & (0x3fu >> continuations);
    /* Each continuation byte has the form 10xxxxxx, and gives six more bits. */
    int length = 1;
    while (length <= continuations && (bytes[length] & 0xc0) == 0x80) {
        code = (code << 6) | (bytes[length] & 0x3fu);
        length++;
    }
    *cursor += length;
    return code;
}

static unsigned read_four_hex_digits(const char **cursor) {
    char digits[5] = {0};
    for (int i = 0; i < 4 && **cursor; i++) {
        digits[i] = **cursor;
        *cursor += 1;
    }
    return (unsigned)strtoul(digits, NULL, 16);
}

unsigned json_read_character(const char **cursor) {
    const char *text = *cursor;
    if (text[0] != '\\' || text[1] == '\0') return utf8_read_character(cursor);
    *cursor += 2;
    switch (text[1]) {
    case 'n': return '\n';
    case 't': return '\t';
    case 'r': return '\r';
    case 'u': return read_four_hex_digits(cursor);
    default: return (unsigned char)text[1];
    }
}
