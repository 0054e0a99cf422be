/* What a standalone library asks of the processor and of the operating system. */

#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>

#ifdef __x86_64__
#include <cpuid.h>

static int has_bits(unsigned word, unsigned bits) { return (word & bits) == bits; }

/* `registers` are the bits of XCR0 that say that the system saves them. */
static int has_x86(unsigned in_ebx, unsigned in_ecx, unsigned registers) {
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_bits(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE)) return 0;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if (!has_bits(a, registers) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
    return has_bits(b, bit_AVX2 | bit_BMI | bit_BMI2 | in_ebx) && has_bits(c, in_ecx);
}

static int runs_avx2(void) { return has_x86(0, 0, 0x06); }

static int runs_avx512(void) {
    return has_x86(bit_AVX512F | bit_AVX512CD | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL, bit_AVX512VNNI, 0xE6);
}
#else
#include <sys/auxv.h>

static int runs_neon(void) { return 1; }
static int runs_dotprod(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#endif

#ifdef _WIN32
#include <windows.h>

static SRWLOCK setup_lock = SRWLOCK_INIT;
static void lock(void) { AcquireSRWLockExclusive(&setup_lock); }
static void unlock(void) { ReleaseSRWLockExclusive(&setup_lock); }

static int start_thread(void *(*routine)(void *), intptr_t argument) {
    HANDLE thread = CreateThread(NULL, 8 << 20, (LPTHREAD_START_ROUTINE)(void *)routine, (void *)argument,
                                 STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread && CloseHandle(thread);
}

static int usable_cores(void) { return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

/* The workers never end, so their code must stay loaded. */
static void prepare_process(void (*after_fork)(void)) {
    HMODULE self;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (void *)after_fork, &self);
}

static FILE *open_file(const char *path) {
    wchar_t wide[32768];
    return MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, sizeof wide / sizeof *wide) ? _wfopen(wide, L"rbN") : NULL;
}

static int64_t process_number(void) { return GetCurrentProcessId(); }
#else
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&setup_lock); }
static void unlock(void) { pthread_mutex_unlock(&setup_lock); }

static int start_thread(void *(*routine)(void *), intptr_t argument) {
    pthread_t thread;
    return !pthread_create(&thread, NULL, routine, (void *)argument);
}

static int usable_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores);
}

/* The linker has been told to keep the workers' code loaded. */
static void prepare_process(void (*after_fork)(void)) { pthread_atfork(lock, unlock, after_fork); }

static FILE *open_file(const char *path) { return fopen(path, "rbe"); }
static int64_t process_number(void) { return getpid(); }
#endif
