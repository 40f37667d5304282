/* Loads a plug-in, calls a function of it and closes it, several times. Usage: load_plug_in PLUG_IN FUNCTION */
#define _DEFAULT_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROUNDS = 3 };

static void *use_plug_in(void *argv) {
    char **arguments = argv;
    void *plug_in = dlopen(arguments[1], RTLD_NOW);
    void *address = plug_in ? dlsym(plug_in, arguments[2]) : NULL;
    if (!address) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    int (*function)(void) = (int (*)(void))address;
    if (function() != 0 || dlclose(plug_in) != 0)
        exit(1);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    for (int round = 0; round < ROUNDS; round++) {
        /* The thread's end runs whatever clean-up the plug-in has registered for it. */
        pthread_t thread;
        if (pthread_create(&thread, NULL, use_plug_in, argv) || pthread_join(thread, NULL))
            return 1;
        /* This gives the plug-in's threads time to wake up. */
        usleep(100 * 1000);
    }
    return 0;
}
