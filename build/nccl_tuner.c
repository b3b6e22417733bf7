// The tuner plugin for NCCL 2.22 and later that `collscope tune` puts beside its rules, which are in nccl-tuner.conf.
//
// NCCL hands it the estimated time of each algorithm and protocol, and then takes the lowest. A rule sets one of them to 0.
// Nothing else is touched: not the number of channels, not a call without a rule, and not a choice that NCCL has ruled out
// for the hardware or because NCCL_ALGO or NCCL_PROTO does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (int)(sizeof array / sizeof *array)

// From glibc 2.38 on, sscanf would otherwise be given a name that an older container lacks.
int scan(const char *text, const char *format, ...) __asm__("sscanf");

enum { SUCCESS = 0, INVALID_USAGE = 5, MOST_RULES = 256 };

// In the order of NCCL's numbers.
static const char *const FUNCTIONS[] = {"broadcast", "reduce", "allgather", "reducescatter", "allreduce"};
static const char *const ALGORITHMS[] = {"tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat"};
static const char *const PROTOCOLS[] = {"ll", "ll128", "simple"};

// Those for one communicator.
struct rules {
    int count;
    struct rule { int function, algorithm, protocol; size_t first, last; } all[MOST_RULES];
};

static int index_of(const char *name, const char *const *names, int count) {
    while (count-- > 0 && strcmp(name, names[count])) {}
    return count;
}

// Ranks that chose differently would hang, so one that cannot follow the rules ends the job.
static int fail(const char *path, const char *why, const char *detail) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    fprintf(stderr, "collscope: %s cannot use the tuning rules in %s: %s%s\n", host, path, why, detail);
    return INVALID_USAGE;
}

static void tell_if_tuner(const char *name, int flags) {
    void *library = dlopen(name, RTLD_LAZY | flags);
    for (char symbol[] = "ncclTunerPlugin_v2", *version = symbol + 17; library && *version <= '9'; ++*version) {
        if (!dlsym(library, symbol)) continue;
        fprintf(stderr, "collscope: its tuning rules take the place of the tuner in %s. Unset NCCL_TUNER_PLUGIN to have that back.\n", name);
        return;
    }
}

// A network plugin may bring a tuner, and NCCL looks for one by this name. tune makes no rules for a job that has either.
static void tell_of_replaced_tuner(void) {
    static int has_looked;
    if (__atomic_exchange_n(&has_looked, 1, __ATOMIC_RELAXED)) return;
    const char *network = getenv("NCCL_NET_PLUGIN");
    char by_suffix[256];
    snprintf(by_suffix, sizeof by_suffix, "libnccl-net-%s.so", network ? network : "");
    tell_if_tuner("libnccl-tuner.so", 0);
    tell_if_tuner(network && *network ? network : "libnccl-net.so", RTLD_NOLOAD);
    tell_if_tuner(by_suffix, RTLD_NOLOAD);
    dlerror();
}

static int read_rules(FILE *file, const char *path, size_t ranks, size_t nodes, struct rules *rules) {
    for (char line[4096], function[32], algorithm[32], protocol[32]; fgets(line, sizeof line, file);) {
        const char start = line[strspn(line, " \t\r\n")];
        if (start == '#' || start == '\0') continue;
        struct rule rule;
        size_t for_ranks, for_nodes;
        const int fields = scan(line, "%31s %zu %zu %zu %zu %31s %31s", function, &for_ranks, &for_nodes, &rule.first, &rule.last, algorithm, protocol);
        if (fields != 7 || (rule.function = index_of(function, FUNCTIONS, COUNT(FUNCTIONS))) < 0 ||
            (rule.algorithm = index_of(algorithm, ALGORITHMS, COUNT(ALGORITHMS))) < 0 ||
            (rule.protocol = index_of(protocol, PROTOCOLS, COUNT(PROTOCOLS))) < 0)
            return fail(path, "this line is no rule: ", line);
        if (for_ranks != ranks || for_nodes != nodes) continue;
        if (rules->count == MOST_RULES) return fail(path, "one communicator has more than 256 of them", "");
        rules->all[rules->count++] = rule;
    }
    return ferror(file) ? fail(path, strerror(errno), "") : SUCCESS;
}

static int init_3(size_t ranks, size_t nodes, void *log, void **context) {
    (void)log;
    Dl_info own;
    char path[4096];
    dladdr((void *)init_3, &own);
    const char *slash = strrchr(own.dli_fname, '/');
    snprintf(path, sizeof path, "%.*snccl-tuner.conf", slash ? (int)(slash + 1 - own.dli_fname) : 0, own.dli_fname);
    tell_of_replaced_tuner();
    FILE *file = (*context = calloc(1, sizeof(struct rules))) ? fopen(path, "re") : NULL;
    if (!file) return fail(path, strerror(errno), "");
    const int status = read_rules(file, path, ranks, nodes, *context);
    return fclose(file), status;
}

static int init_5(void **context, uint64_t id, size_t ranks, size_t nodes, void *log) { return (void)id, init_3(ranks, nodes, log, context); }

// Later versions add arguments at the end. Whether a buffer is registered can differ between ranks, so no rule goes by it.
static int choose(void *context, int function, size_t bytes, int calls_in_a_row, float *times, int algorithms, int protocols) {
    const struct rules *rules = context;
    for (const struct rule *rule = rules->all; calls_in_a_row <= 1 && rule < rules->all + rules->count; rule++) {
        if (rule->function != function || bytes < rule->first || bytes > rule->last || rule->algorithm >= algorithms) continue;
        float *time = &times[rule->algorithm * protocols + rule->protocol];
        // NCCL multiplies a time by 1,024 to steer 8-bit floats away from rings, which lose their precision.
        int is_discouraged = 0;
        for (const float *other = times; other < times + algorithms * protocols; other++) is_discouraged |= *other > 0 && *time > 100 * *other;
        if (*time >= 0 && !is_discouraged) *time = 0;
        break;
    }
    return SUCCESS;
}

static int finish(void *context) { return free(context), SUCCESS; }

struct plugin { const char *name; void *init, *choose, *finish; };
const struct plugin ncclTunerPlugin_v3 = {"collscope", init_3, choose, finish};
const struct plugin ncclTunerPlugin_v4 = {"collscope", init_3, choose, finish};
const struct plugin ncclTunerPlugin_v5 = {"collscope", init_5, choose, finish};
