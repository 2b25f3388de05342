/* The runtime of a compiled model: it picks a variant for this CPU, gives each instance memory, and calls the entry
 * function. It is the same for every model. flatlite writes protocol.h, description.h and build_id.h.
 */

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#define _GNU_SOURCE
#endif

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(IS_SHARED_LIBRARY) && defined(_WIN32)
#define MODEL_API __declspec(dllexport)
#elif !defined(_WIN32)
#define MODEL_API __attribute__((visibility("default")))
#endif
#include "model.h"

#include "build_id.h"
#include "protocol.h"

#include "cpu.h"
#include "types.h"
#include "workers.h"

#include "description.h"

#define MAX_NUMBER_DIGITS 20

#if defined(IS_SHARED_LIBRARY) && defined(_WIN32)
/* The DLL's entry point. It is linked without a C runtime's start-up code, and has nothing to set up. */
BOOL WINAPI DllMainCRTStartup(HINSTANCE module, DWORD reason, void *reserved) {
    (void)module, (void)reason, (void)reserved;
    return TRUE;
}
#endif

struct model_instance {
    const struct variant *variant;
    void *allocation;
    unsigned char *memory; /* the allocation's first aligned byte */
    model_graph graphs[GRAPH_COUNT];
    model_tensor tensors[TENSOR_COUNT + 1];
    const char *error;
    char fault_text[MAX_FAULT_BYTES + MAX_NUMBER_DIGITS + 1];
    struct pool pool;
};

static int can_run(const struct variant *variant) {
    for (size_t i = 0; i < variant->probe_count; i++) {
        if (!passes(&variant->probes[i])) return 0;
    }
    return 1;
}

/* The best variant that this CPU can run, or NULL. CPUID is slow in a virtual machine, so it is asked only once. */
static const struct variant *chosen_variant(void) {
    static int remembered = -1;
    int number = __atomic_load_n(&remembered, __ATOMIC_RELAXED);
    if (number < 0) {
        number = 0;
        while (number < VARIANT_COUNT && !can_run(&VARIANTS[number])) number++;
        __atomic_store_n(&remembered, number, __ATOMIC_RELAXED);
    }
    return number < VARIANT_COUNT ? &VARIANTS[number] : NULL;
}

/* Write the table that the entry function walks, with this instance's addresses in it. */
static void relocate(const struct variant *variant, unsigned char *memory) {
    int64_t *words = (int64_t *)memory;
    const int64_t *numbers = (const int64_t *)(CONSTANTS + variant->numbers);
    const unsigned char *bases = CONSTANTS + variant->bases;
    for (size_t i = 0; i < variant->word_count; i++) {
        switch (bases[i]) {
        case BASE_IS_INSTANCE: words[i] = (intptr_t)memory + numbers[i]; break;
        case BASE_IS_CONSTANTS: words[i] = (intptr_t)CONSTANTS + numbers[i]; break;
        case BASE_IS_KERNEL: words[i] = (intptr_t)variant->kernels[numbers[i]]; break;
        default: words[i] = numbers[i];
        }
    }
}

/* Fill in the graphs and the tensors that the user sees. */
static void describe(model_instance *instance) {
    for (size_t i = 0; i < TENSOR_COUNT; i++) {
        instance->tensors[i] = TENSORS[i];
        instance->tensors[i].data = instance->memory + instance->variant->tensors[i];
    }
    const model_tensor *next = instance->tensors;
    for (size_t i = 0; i < GRAPH_COUNT; i++) {
        const struct graph *graph = &GRAPHS[i];
        const model_tensor *outputs = next + graph->input_count;
        instance->graphs[i] = (model_graph){graph->key, graph->input_count, next, graph->output_count, outputs};
        next = outputs + graph->output_count;
    }
}

/* Give the state its first values. Memory that `is_zeros` already is left alone, so its pages cost nothing yet. */
static void restore_state(model_instance *instance, int is_zeros) {
    const struct variant *variant = instance->variant;
    for (size_t i = 0; i < variant->span_count; i++) {
        const struct span *span = &variant->spans[i];
        if (span->source >= 0) {
            memcpy(instance->memory + span->offset, CONSTANTS + span->source, span->size);
        } else if (!is_zeros) {
            memset(instance->memory + span->offset, 0, span->size);
        }
    }
}

model_status model_create(model_instance **result, int max_threads) {
    if (!result) return MODEL_BAD_ARGUMENT;
    *result = NULL;
    if (max_threads < 0) return MODEL_BAD_ARGUMENT;
    const struct variant *variant = chosen_variant();
    if (!variant) return MODEL_UNSUPPORTED_CPU;

    model_instance *instance = calloc(1, sizeof *instance);
    void *allocation = calloc(1, variant->instance_bytes + ALIGNMENT);
    if (!instance || !allocation) {
        free(instance);
        free(allocation);
        return MODEL_OUT_OF_MEMORY;
    }
    instance->variant = variant;
    instance->allocation = allocation;
    instance->memory = (unsigned char *)allocation + -(uintptr_t)allocation % ALIGNMENT;
    instance->error = "";
    relocate(variant, instance->memory);
    describe(instance);
    restore_state(instance, 1);
    if (variant->forks) {
        int is_limited = max_threads && max_threads < THREADS;
        start_workers(&instance->pool, variant->worker, is_limited ? max_threads : THREADS);
    }
    *result = instance;
    return MODEL_OK;
}

void model_free(model_instance *instance) {
    if (!instance) return;
    if (instance->variant->forks) stop_workers(&instance->pool);
    free(instance->allocation);
    free(instance);
}

const model_graph *model_main_graph(const model_instance *instance) { return instance ? &instance->graphs[0] : NULL; }

const model_graph *model_signature(const model_instance *instance, const char *key) {
    if (!instance || !key) return NULL;
    for (size_t i = 1; i < GRAPH_COUNT; i++) {
        if (strcmp(instance->graphs[i].key, key) == 0) return &instance->graphs[i];
    }
    return NULL;
}

static const model_tensor *named(const model_tensor *tensors, size_t count, const char *name) {
    for (size_t i = 0; name && i < count; i++) {
        if (strcmp(tensors[i].name, name) == 0) return &tensors[i];
    }
    return NULL;
}

const model_tensor *model_input(const model_graph *graph, const char *name) {
    return graph ? named(graph->inputs, graph->input_count, name) : NULL;
}

const model_tensor *model_output(const model_graph *graph, const char *name) {
    return graph ? named(graph->outputs, graph->output_count, name) : NULL;
}

/* These two write at `end`, and give the new end. They stand in for snprintf, which no DLL of Windows exports. */
static char *append_text(char *end, const char *text) {
    size_t length = strlen(text);
    memcpy(end, text, length + 1);
    return end + length;
}

static char *append_number(char *end, int64_t number) {
    char digits[MAX_NUMBER_DIGITS + 1] = {0};
    char *first = digits + MAX_NUMBER_DIGITS;
    uint64_t magnitude = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do {
        *--first = (char)('0' + magnitude % 10);
        magnitude /= 10;
    } while (magnitude);
    if (number < 0) *--first = '-';
    return append_text(end, first);
}

/* The message for a call that has failed. Its kernel has left the number that was at fault among its arguments. */
static const char *explain(model_instance *instance, const int64_t *call) {
    const struct variant *variant = instance->variant;
    size_t offset = (size_t)((const unsigned char *)call - instance->memory);
    for (size_t i = 0; i < variant->fault_count; i++) {
        const struct fault *fault = &variant->faults[i];
        if (fault->call != offset) continue;
        if (!fault->after) return fault->before;
        char *end = append_text(instance->fault_text, fault->before);
        end = append_number(end, call[CULPRIT_WORD]);
        append_text(end, fault->after);
        return instance->fault_text;
    }
    return "an op failed";
}

model_status model_invoke(model_instance *instance, const model_graph *graph) {
    if (!instance) return MODEL_BAD_ARGUMENT;
    size_t number = 0;
    while (number < GRAPH_COUNT && graph != &instance->graphs[number]) number++;
    if (number == GRAPH_COUNT) {
        instance->error = "the graph is not one of this instance's";
        return MODEL_BAD_ARGUMENT;
    }
    const struct variant *variant = instance->variant;
    int64_t pool = variant->forks ? (intptr_t)instance->pool.words : 0;
    wake_workers(&instance->pool);

    /* The entry function answers with the instruction at which it paused, or with the call that failed. */
    int64_t answer = (intptr_t)(instance->memory + variant->tables[number]);
    int64_t status;
    do {
        int64_t arguments[] = {0, answer, pool, INT64_MAX};
        status = variant->entry(arguments);
        answer = arguments[0];
    } while (status == ENTRY_PAUSED);

    instance->error = status == ENTRY_FAILED ? explain(instance, (const int64_t *)(intptr_t)answer) : "";
    return status == ENTRY_FAILED ? MODEL_OP_FAILED : MODEL_OK;
}

void model_reset(model_instance *instance) {
    if (instance) restore_state(instance, 0);
}

const char *model_error(const model_instance *instance) {
    if (instance) return instance->error;
    if (chosen_variant()) return "there is not enough memory for an instance, or an argument is not valid";
    return "this CPU lacks the instructions of the library's targets (" TARGET_NAMES
           "): compile the model again with one that it has, such as --target generic";
}

const char *model_target(void) {
    const struct variant *variant = chosen_variant();
    return variant ? variant->target : NULL;
}

const char *model_build_id(void) { return BUILD_ID; }
