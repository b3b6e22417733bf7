// A component for Open MPI 4 and 5 that `collscope tune` puts beside its rules.
//
// Open MPI ignores a rules file that it cannot read. That host's ranks then choose other algorithms than the rest, and
// the job hangs. It does refuse to start without a component that was asked for by name, so env.sh asks for this one.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *first_set(const char *one, const char *other) { return getenv(one) ? getenv(one) : getenv(other); }

// A rule goes by the communicator's size alone, and one that was measured across hosts can be slow within a host.
// Every rank is told the same counts, so all decide alike.
static void confine_to_measured_layouts(const char *rules) {
    const int is_mpirun = getenv("OMPI_COMM_WORLD_SIZE") != NULL;
    const char *ranks = getenv(is_mpirun ? "OMPI_COMM_WORLD_SIZE" : "SLURM_STEP_NUM_TASKS");
    const char *hosts = getenv(is_mpirun ? "OMPI_MCA_orte_num_nodes" : "SLURM_STEP_NUM_NODES");
    const char *layouts = getenv("OMPI_MCA_hook_collscope_layouts"), *local = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    if (!ranks || !layouts) return;
    // Open MPI 5's mpirun tells only whether there is more than one host.
    if (!hosts) hosts = local && !strcmp(local, ranks) ? "1" : "several";
    char layout[64];
    snprintf(layout, sizeof layout, ",%s/%s,", ranks, hosts);
    if (strstr(layouts, layout)) return;
    setenv("OMPI_MCA_coll_tuned_use_dynamic_rules", "0", 1);
    const char *rank = first_set("OMPI_COMM_WORLD_RANK", "SLURM_PROCID");
    if (rank && !strcmp(rank, "0"))
        fprintf(stderr, "collscope: %s is not used, because it was not measured with %s ranks on %s host(s).\n", rules, ranks, hosts);
}

static void before_mpi_starts(void) {
    const char *rules = getenv("OMPI_MCA_coll_tuned_dynamic_rules_filename");
    if (!rules) return;
    if (access(rules, R_OK)) {
        const char *cause = strerror(errno);
        char host[256] = "";
        gethostname(host, sizeof host - 1);
        fprintf(stderr, "collscope: %s cannot read the tuning rules, %s: %s. The job would hang, so it ends here.\n", host, rules, cause);
        _exit(1);
    }
    confine_to_measured_layouts(rules);
}

// The layout of ompi_hook_base_component_1_0_0_t.
struct {
    int interface_version[3];
    char project[16];
    int project_version[3];
    char framework[32];
    int framework_version[3];
    char name[64];
    int version[3];
    void *open, *close, *query, *register_parameters;
    char flags[32], metadata[36];
    void *earlier_hooks[7];
    void (*mpi_init_top_post_opal)(void);
    void *later_hooks[8];
} mca_hook_collscope_rules_component = {
    .interface_version = {2, 1, 0},
    .project = "ompi",
    .framework = "hook",
    .framework_version = {1, 0, 0},
    .name = "collscope_rules",
    .mpi_init_top_post_opal = before_mpi_starts,
};
