/* Runs the compiled model "net" on two instances at once, each on a thread of its own.
 *
 * Instance N reads its inputs from the file inputs-N, one invoke's after another's, and writes to outputs-N.
 * The program prints the library's target. If no instance can be made, it prints why, and exits with NO_INSTANCE.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

enum { INSTANCES = 2, NO_INSTANCE = 3, DOCUMENTED_STACK_BYTES = 1 << 20 };

typedef struct {
    int number;
    net_instance *instance;
    pthread_t thread;
} job;

static void require(int holds, const char *complaint) {
    if (holds) return;
    fprintf(stderr, "%s\n", complaint);
    exit(1);
}

static FILE *open_numbered(const char *stem, int number, const char *mode) {
    char name[32];
    snprintf(name, sizeof name, "%s-%d", stem, number);
    FILE *file = fopen(name, mode);
    require(file != NULL, name);
    return file;
}

/* On Linux, copy this process's number of threads to standard error. */
static void report_threads(void) {
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) return;
    char line[256];
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, "Threads:", 8) == 0) fputs(line, stderr);
    }
    fclose(status);
}

static void *serve(void *argument) {
    job *self = argument;
    const net_graph *graph = net_main_graph(self->instance);
    const net_tensor *input = &graph->inputs[0], *output = &graph->outputs[0];
    FILE *inputs = open_numbered("inputs", self->number, "rb");
    FILE *outputs = open_numbered("outputs", self->number, "wb");
    while (fread(input->data, input->bytes, 1, inputs) == 1) {
        net_status status = net_invoke(self->instance, graph);
        require(status == NET_OK, net_error(self->instance));
        fwrite(output->data, output->bytes, 1, outputs);
        net_reset(self->instance);
    }
    fclose(inputs);
    fclose(outputs);
    return NULL;
}

int main(void) {
    job jobs[INSTANCES];
    for (int i = 0; i < INSTANCES; i++) {
        jobs[i].number = i;
        net_status status = net_create(&jobs[i].instance, 0);
        if (status != NET_OK) {
            require(status == NET_UNSUPPORTED_CPU && !jobs[i].instance && !net_target(), net_error(NULL));
            puts(net_error(NULL));
            return NO_INSTANCE;
        }
    }
    report_threads();

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, DOCUMENTED_STACK_BYTES);
    for (int i = 0; i < INSTANCES; i++) {
        require(pthread_create(&jobs[i].thread, &attributes, serve, &jobs[i]) == 0, "no thread");
    }
    pthread_attr_destroy(&attributes);
    for (int i = 0; i < INSTANCES; i++) {
        pthread_join(jobs[i].thread, NULL);
        net_free(jobs[i].instance);
    }
    puts(net_target());
    return 0;
}
