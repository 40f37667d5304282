/* Reads parts of the float32 tensors of model.safetensors, so that a rank holds only its share. */
#ifndef GPT2_SAFETENSORS_H
#define GPT2_SAFETENSORS_H

#include <stdio.h>

/* A run of rows or of columns. */
typedef struct {
    int first;
    int count;
} Range;

typedef struct {
    FILE *file;
    /* The header is JSON, with each tensor's type, shape and place in the data. */
    char *header;
    long data_start;
    long data_size;
} Safetensors;

/* A matrix in the file. A vector has one row. */
typedef struct {
    FILE *file;
    long start;
    int columns;
} Tensor;

enum { NO_LAYER = -1 };

Safetensors safetensors_open(const char *folder);
/* Finds a tensor of a layer, or of NO_LAYER, by its name there, and checks its shape. */
Tensor safetensors_find(const Safetensors *source, int layer, const char *name, int rows, int columns);
/* Allocates a matrix, and fills it with these rows and columns of the tensor. */
float *tensor_read(Tensor tensor, Range rows, Range columns);
void tensor_read_row(Tensor tensor, int row, Range columns, float *output);

#endif
