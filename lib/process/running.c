/* Who took a sample. */
#include "process/procfs.h"
#include "process/table.h"

static struct thread *ensure_thread(struct process_table *table, const struct sample *sample)
{
	struct thread *thread = hashmap_find(&table->threads, &sample->tid);

	if (thread && thread->process->pid == sample->pid && thread->process->current)
		return thread;

	struct process *process = table_ensure_process(table, sample->pid);

	thread = table_find_thread(table, process, sample->tid);
	if (thread || !process)
		return thread;
	if (sample->pid == 0)
		return table_start_thread(table, process, sample->tid, "swapper");

	AUTO_FREE char *comm = table->options.live ? procfs_comm(sample->pid, sample->tid) : NULL;

	thread = table_start_thread(table, process, sample->tid, comm);
	/* No exit record will come for a thread that is already gone. */
	if (thread && table->options.live && !comm)
		table_end_thread(table, thread, sample->time);
	return thread;
}

static bool identity_equal(const struct identity *known, const struct identity *fields)
{
	return known->pid == fields->pid && known->tid == fields->tid &&
	       known->uid == fields->uid && streq(known->comm, fields->comm ?: "") &&
	       streq(known->exe, fields->exe ?: "") && streq(known->cgroup, fields->cgroup ?: "");
}

static struct identity *update_identity(struct identity **kept, const struct identity *fields)
{
	if (!*kept || !identity_equal(*kept, fields)) {
		identity_unref(*kept);
		*kept = identity_new(fields);
	}
	return *kept;
}

const char *process_table_cgroup(const struct process_table *table, const struct sample *sample)
{
	return cgroup_paths_find(&table->cgroups, sample->cgroup);
}

struct running process_table_find(struct process_table *table, const struct sample *sample,
				  uint32_t uid)
{
	bool has_ids = sample->pid != ID_UNKNOWN && sample->tid != ID_UNKNOWN;
	struct thread *thread = has_ids ? ensure_thread(table, sample) : NULL;
	const char *cgroup = process_table_cgroup(table, sample);
	struct identity fields = { .pid = sample->pid, .tid = sample->tid, .uid = uid };

	struct process *process = thread ? thread->process : table_find_process(table, sample->pid);

	if (!process) {
		fields.cgroup = cgroup;
		return (struct running){ .identity = update_identity(&table->untracked, &fields) };
	}

	bool exited = thread && thread->exited;
	/* Where systemd manages only a legacy hierarchy, all samples are in the unified root. */
	bool cgroup_known = cgroup && !streq(cgroup, "/");

	bool is_in_proc = table->options.live && process->pid != 0 && !exited;

	if (is_in_proc && uid == ID_UNKNOWN && sample->time > process->uid_refreshed + REFRESH_NSEC)
		process_refresh_uid(process, sample->time);
	if (is_in_proc && (!cgroup_known || uid == ID_UNKNOWN) &&
	    sample->time > process->cgroup_refreshed + REFRESH_NSEC &&
	    !table_knows_cgroup(table, process, sample->time))
		process_refresh_cgroup(process, sample->time);

	if (table->options.live && process->lacks_mappings && !exited &&
	    !table_is_short_of_mappings(table) && sample->time >= process->next_discovery) {
		process->next_discovery = sample->time + REFRESH_NSEC;
		table_rediscover_mappings(table, process, sample->tid);
	}

	fields.uid = uid != ID_UNKNOWN ? uid : process->uid;
	fields.comm = thread ? thread->comm : NULL;
	fields.exe = process->exe;
	/* /proc tells of another moment than the sample's, so it comes second. */
	fields.cgroup =
		cgroup_known || (cgroup && !process->cgroup_is_legacy) ? cgroup : process->cgroup;
	return (struct running){
		.identity =
			update_identity(thread ? &thread->identity : &table->untracked, &fields),
		.space = process->space,
		.serial = process->serial,
		.parent = process->parent,
		.exited = exited,
	};
}
