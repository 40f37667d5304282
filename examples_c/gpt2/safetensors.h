/* Reads parts of the float32 tensors of model.safetensors, so that a rank holds only its share. */
#ifndef GPT2_SAFETENSORS_H
#define GPT2_SAFETENSORS_H

#include <stdio.h>

typedef struct { int first, count; } Range;

typedef struct {
    FILE *file;
    char *header;
    long data_start, data_size;
} Safetensors;

/* A matrix in the file; a vector has one row. */
typedef struct {
    FILE *file;
    long start;
    int columns;
} Tensor;

Safetensors safetensors_open(const char *folder);
/* The name gets a layer's prefix, unless `layer` is negative. The shape is checked. */
Tensor safetensors_find(const Safetensors *source, int layer, const char *name, int rows, int columns);
/* A new matrix with these rows and columns of the tensor. */
float *tensor_read(Tensor tensor, Range rows, Range columns);
void tensor_read_row(Tensor tensor, int row, Range columns, float *into);

#endif
