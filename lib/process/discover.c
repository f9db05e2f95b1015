/* What only /proc knows: processes older than the daemon, owners and cgroups. */
#include "process/procfs.h"
#include "process/table.h"

struct discovery {
	struct process_table *table;
	struct process *process;
	bool has_mappings;
};

static void discover_mapping(void *userdata, const struct sideband_mmap *mmap)
{
	struct discovery *discovery = userdata;

	if (mmap->executable || discovery->table->options.data_mappings)
		table_add_mapping(discovery->table, discovery->process, mmap, wall_usec());
}

static void discover_thread(void *userdata, uint32_t tid)
{
	struct discovery *discovery = userdata;
	struct process *process = discovery->process;
	AUTO_FREE char *comm = procfs_comm(process->pid, tid);

	table_start_thread(discovery->table, process, tid, comm);
	if (discovery->has_mappings)
		return;

	AUTO_FREE char *exe = procfs_exe(process->pid, tid);

	if (exe)
		process_set_exe(process, exe);
	discovery->has_mappings = procfs_mappings(process->pid, tid, discover_mapping, discovery);
}

void process_refresh_cgroup(struct process *process, uint64_t time)
{
	bool is_legacy = false;
	AUTO_FREE char *cgroup = procfs_cgroup(process->pid, &is_legacy);

	process->cgroup_refreshed = time;
	if (!cgroup)
		return;
	if (process->cgroup && !streq(cgroup, process->cgroup)) {
		/* A task that is ending shows in the root of every legacy hierarchy. */
		AUTO_FREE char *exe = procfs_exe(process->pid, process->pid);

		if (!exe && (streq(cgroup, "/") || process->cgroup_is_legacy ||
			     endswith(cgroup, " (deleted)")))
			return;
	}
	free(process->cgroup);
	process->cgroup = TAKE_PTR(cgroup);
	process->cgroup_is_legacy = is_legacy;
}

void process_refresh_uid(struct process *process, uint64_t time)
{
	uint32_t uid = procfs_uid(process->pid);

	process->uid_refreshed = time;
	if (uid != ID_UNKNOWN)
		process->uid = uid;
}

void table_rediscover_mappings(struct process_table *table, struct process *process, uint32_t tid)
{
	struct discovery discovery = { .table = table, .process = process };

	process->lacks_mappings = false;
	procfs_mappings(process->pid, tid, discover_mapping, &discovery);
}

struct process *table_ensure_process(struct process_table *table, uint32_t pid)
{
	struct discovery discovery = { .table = table, .process = table_find_process(table, pid) };

	if (discovery.process)
		return discovery.process;
	discovery.process = table_start_process(table, pid, NULL);
	if (discovery.process && table->options.live && pid != 0) {
		procfs_threads(pid, discover_thread, &discovery);
		process_refresh_uid(discovery.process, monotonic_nsec());
		process_refresh_cgroup(discovery.process, monotonic_nsec());
	}
	return discovery.process;
}

/* Most are kernel threads, which have no mappings to miss, and can wait for their first sample. */
static void discover_process(void *userdata, uint32_t pid)
{
	if (!procfs_runs_no_program(pid))
		table_ensure_process(userdata, pid);
}

void process_table_scan(struct process_table *table)
{
	if (table->needs_scan)
		table->cgroup_ids_usable = cgroup_paths_scan(&table->cgroups);
	table->needs_scan = false;
	procfs_processes(discover_process, table);
	file_set_end_sharing(table->options.files);
}
