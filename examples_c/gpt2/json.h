/* Just enough JSON for a model's files. A value is a pointer to its first character in NUL-terminated text.
 * Every function takes NULL, and gives NULL for text that is not what it expects. */
#ifndef GPT2_JSON_H
#define GPT2_JSON_H

/* The first item of an array, or the first key of an object. */
const char *json_first(const char *container);
/* What follows a value in its container: the next item or key, or a key's value. */
const char *json_next(const char *value);
/* The value of a key in an object. */
const char *json_find(const char *object, const char *key);
/* -1 for anything but a number. */
double json_number(const char *value);
/* Decodes one character of a string's contents, or of plain UTF-8, and moves past it. */
unsigned json_character(const char **at);
unsigned utf8_character(const char **at);

#endif
