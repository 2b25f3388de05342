/* Asking whether this CPU has a feature. This file is compiled for the oldest CPU of its machine. */

#if defined(__x86_64__)

#include <cpuid.h>

/* A bit of CPUID, and the registers that the system must save for it, as bits of XCR0. */
struct probe {
    unsigned leaf, subleaf, word, bit, saved_state;
};

static unsigned state_that_is_saved(void) {
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE)) return 0;
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return eax;
}

static int passes(const struct probe *probe) {
    unsigned words[4];
    /* Subleaf 0 exists only if the leaf does, and it says how many more there are. */
    if (!__get_cpuid_count(probe->leaf, 0, &words[0], &words[1], &words[2], &words[3])) return 0;
    if (probe->subleaf) {
        if (words[0] < probe->subleaf) return 0;
        __cpuid_count(probe->leaf, probe->subleaf, words[0], words[1], words[2], words[3]);
    }
    int is_saved = (state_that_is_saved() & probe->saved_state) == probe->saved_state;
    return is_saved && (words[probe->word] >> probe->bit & 1);
}

#else

/* How each system tells of one of Arm's features. Every Mac has those that have no name there. */
struct probe {
    unsigned linux_entry, linux_bit, windows_number;
    const char *macos_name;
};

#if defined(_WIN32)

static int passes(const struct probe *probe) { return IsProcessorFeaturePresent(probe->windows_number) != 0; }

#elif defined(__APPLE__)

#include <sys/sysctl.h>

static int passes(const struct probe *probe) {
    int flag = 0;
    size_t size = sizeof flag;
    return !probe->macos_name || (sysctlbyname(probe->macos_name, &flag, &size, NULL, 0) == 0 && flag);
}

#else

#include <sys/auxv.h>

static int passes(const struct probe *probe) { return getauxval(probe->linux_entry) >> probe->linux_bit & 1; }

#endif
#endif
