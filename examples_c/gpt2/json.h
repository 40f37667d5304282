/* Reads just enough JSON for a model's files. A value is a pointer to its first character in NUL-terminated text.
 * The functions that take a value accept NULL, and those that return one return NULL if there is none. */
#ifndef GPT2_JSON_H
#define GPT2_JSON_H

/* Returns the first item of an array, or the first key of an object. */
const char *json_first(const char *container);
/* Returns what follows a value in its container: the next item or key, or a key's value. */
const char *json_next(const char *value);
/* Returns the key that follows a key and its value. */
const char *json_next_key(const char *key);
/* Returns the value of a key in an object. */
const char *json_find(const char *object, const char *key);
/* Returns -1 for anything but a number from 0 up. */
double json_number(const char *value);

/* These decode one character, of a JSON string's contents or of plain UTF-8, and move the cursor past it. */
unsigned json_read_character(const char **cursor);
unsigned utf8_read_character(const char **cursor);

#endif
