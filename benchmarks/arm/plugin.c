// A QEMU plugin that records the basic blocks that the first thread runs between two marks.
//
// A mark is a system call whose first argument is MARK. The plugin writes these files in the current folder:
//
//     blocks       a line for each block that was translated, with a word for each instruction's bytes
//     0, 1, ...    for each pair of marks, the line numbers of the blocks that ran, as uint32
//
// Until the first mark it watches no code, so that compiling a model is not slowed.

#include <stdint.h>
#include <stdio.h>

// The part of QEMU's plugin API that is used here, so that its header is not needed.
typedef uint64_t plugin_id;
void qemu_plugin_reset(plugin_id, void *callback);
void qemu_plugin_register_vcpu_syscall_cb(plugin_id, void *callback);
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void *callback);
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void *callback, int flags, uintptr_t argument);
size_t qemu_plugin_tb_n_insns(void *block);
void *qemu_plugin_tb_get_insn(void *block, size_t index);
size_t qemu_plugin_insn_data(void *instruction, void *bytes, size_t capacity);
int qemu_plugin_version = 3;

static FILE *blocks, *trace;
static uint32_t block_count, trace_count;
static void register_callbacks(plugin_id self);

static void on_run(unsigned thread, uintptr_t block) {
    uint32_t number = block;
    if (trace && thread == 0) fwrite_unlocked(&number, sizeof number, 1, trace);
}

static void on_translation(plugin_id self, void *block) {
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
        uint8_t bytes[4];
        qemu_plugin_insn_data(qemu_plugin_tb_get_insn(block, i), bytes, sizeof bytes);
        fprintf(blocks, "0x%02x,0x%02x,0x%02x,0x%02x ", bytes[0], bytes[1], bytes[2], bytes[3]);
    }
    fputc('\n', blocks);
    fflush(blocks);
    qemu_plugin_register_vcpu_tb_exec_cb(block, on_run, 0, block_count++);
}

static void on_system_call(plugin_id self, unsigned thread, int64_t number, uint64_t first_argument) {
    if (first_argument != MARK) return;
    if (trace) {
        fclose(trace);
        trace = NULL;
        return;
    }
    char name[16];
    sprintf(name, "%u", trace_count++);
    trace = fopen(name, "wb");
    if (!blocks) {
        blocks = fopen("blocks", "w");
        qemu_plugin_reset(self, register_callbacks);  // which also has all code translated again
    }
}

static void register_callbacks(plugin_id self) {
    qemu_plugin_register_vcpu_syscall_cb(self, on_system_call);
    if (blocks) qemu_plugin_register_vcpu_tb_trans_cb(self, on_translation);
}

int qemu_plugin_install(plugin_id self) {
    register_callbacks(self);
    return 0;
}
