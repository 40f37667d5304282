/* Fatal errors, allocation, and reading the files of the model's folder. */
#include "util.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void die(const char *format, ...) {
    /* The line is written at once, so that those of several ranks do not mix. */
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "gpt2: %s\n", message);
    exit(1);
}

void check(gxclResult_t result) {
    if (result != gxclSuccess) die("%s", gxclGetLastError(NULL));
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) die("out of memory");
    return memory;
}

FILE *open_in(const char *folder, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "rb");
    if (!file) die("cannot open %s: %s", path, strerror(errno));
    return file;
}

char *read_text(const char *folder, const char *name) {
    FILE *file = open_in(folder, name);
    long size = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    if (size < 0 || size > (64 << 20)) die("%s is not a text file of up to 64 MiB", name);
    char *text = allocate((size_t)size + 1, 1);
    rewind(file);
    if (fread(text, 1, (size_t)size, file) != (size_t)size) die("cannot read %s", name);
    fclose(file);

    const char *byte_order_mark = "\xef\xbb\xbf";
    const size_t mark_bytes = strlen(byte_order_mark);
    if (strncmp(text, byte_order_mark, mark_bytes) == 0) {
        memmove(text, text + mark_bytes, (size_t)size + 1 - mark_bytes);
    }
    return text;
}
