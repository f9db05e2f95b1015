/* The lives of processes and threads in the table. */
#include "process/table.h"

static void process_unref(struct process *process)
{
	if (--process->references > 0)
		return;
	address_space_unref(process->space);
	free(process->exe);
	free(process->cgroup);
	free(process);
}

struct process *table_find_process(const struct process_table *table, uint64_t pid)
{
	const struct process_entry *entry = hashmap_find(&table->processes, &pid);

	return entry ? entry->process : NULL;
}

static void retire_process(struct process_table *table, uint64_t pid)
{
	struct process_entry *entry = hashmap_find(&table->processes, &pid);

	if (!entry)
		return;
	entry->process->current = false;
	process_unref(entry->process);
	hashmap_remove(&table->processes, entry);
}

static void replace_text(char **text, const char *value)
{
	free(*text);
	*text = value ? strdup(value) : NULL;
}

void process_set_exe(struct process *process, const char *path)
{
	static const char deleted[] = " (deleted)";

	replace_text(&process->exe, path);
	if (process->exe && endswith(process->exe, deleted))
		process->exe[strlen(process->exe) - strlen(deleted)] = '\0';
	process->expects_exe = false;
}

struct process *table_start_process(struct process_table *table, uint64_t pid,
				    const struct process *before)
{
	struct process *process = calloc(1, sizeof(*process));

	if (process) {
		process->references = 1;
		process->current = true;
		process->expects_exe = true;
		process->pid = pid;
		process->serial = ++table->serial;
		process->uid = before ? before->uid : ID_UNKNOWN;
	}
	if (process && before) {
		process->parent = before->pid == pid ? before->parent : before->pid;
		process->cgroup_is_legacy = before->cgroup_is_legacy;
		process->cgroup_refreshed = before->cgroup_refreshed;
		replace_text(&process->cgroup, before->cgroup);
	}
	retire_process(table, pid);

	struct process_entry *entry =
		process ? hashmap_ensure(&table->processes, &pid, NULL) : NULL;

	if (!entry) {
		if (process)
			process_unref(process);
		table->overflows++;
		return NULL;
	}
	return entry->process = process;
}

void table_end_thread(struct process_table *table, struct thread *thread, uint64_t time)
{
	if (thread->exited)
		return;
	thread->exited = true;
	thread->exit_time = time;
	/* A recording need not list all threads of a process, so there the last known is no proof.
	 */
	if (--thread->process->living_threads == 0 && table->options.live)
		address_space_unref(TAKE_PTR(thread->process->space));
}

static void release_thread(struct process_table *table, struct thread *thread)
{
	table_end_thread(table, thread, 0);
	identity_unref(thread->identity);
	process_unref(thread->process);
}

struct thread *table_start_thread(struct process_table *table, struct process *process,
				  uint32_t tid, const char *comm)
{
	struct thread fresh = { .tid = tid, .process = process };
	bool added;

	/* Before the map changes, since the name may be another thread's. */
	snprintf(fresh.comm, sizeof(fresh.comm), "%s", comm ?: "");

	struct thread *thread = process->references <= THREADS_PER_PROCESS_MAX
					? hashmap_ensure(&table->threads, &tid, &added)
					: NULL;

	if (!thread) {
		table->overflows++;
		return NULL;
	}
	process->references++;
	process->living_threads++;
	if (!added)
		release_thread(table, thread);
	*thread = fresh;
	return thread;
}

struct thread *table_find_thread(const struct process_table *table, const struct process *process,
				 uint32_t tid)
{
	struct thread *thread = hashmap_find(&table->threads, &tid);

	return thread && thread->process == process ? thread : NULL;
}

static void sweep_threads(struct process_table *table, uint64_t ended_before)
{
	for (uint32_t i = table->threads.count; i-- > 0;) {
		struct thread *thread = hashmap_at(&table->threads, i);

		if (thread->process->current &&
		    !(thread->exited && thread->exit_time < ended_before))
			continue;
		release_thread(table, thread);
		hashmap_remove(&table->threads, thread);
	}
	for (uint32_t i = table->processes.count; i-- > 0;) {
		const struct process_entry *entry = hashmap_at(&table->processes, i);

		if (entry->process->references == 1)
			retire_process(table, entry->pid);
	}
}

void process_table_sweep(struct process_table *table, uint64_t time)
{
	bool crowded =
		table->threads.count > THREADS_PER_PROCESS_MAX || table_is_short_of_mappings(table);

	if (crowded)
		sweep_threads(table, time);
	else if (table->options.live && time > LINGER_NSEC)
		sweep_threads(table, time - LINGER_NSEC);
	if (!table->options.live)
		return;
	/* No record tells of a cgroup's removal. */
	if (cgroup_paths_is_full(&table->cgroups) && time >= table->next_cgroup_scan) {
		table->cgroup_ids_usable = cgroup_paths_scan(&table->cgroups);
		table->next_cgroup_scan = time + CGROUP_SCAN_NSEC;
	}
	if (table->needs_scan)
		process_table_scan(table);
}

void process_table_forget(struct process_table *table)
{
	HASHMAP_FOREACH(struct thread, thread, &table->threads)
		release_thread(table, thread);
	HASHMAP_FOREACH(struct process_entry, entry, &table->processes)
		process_unref(entry->process);
	hashmap_deinit(&table->threads);
	hashmap_deinit(&table->processes);
	table->needs_scan = true;
}

int process_table_new(const struct process_options *options, struct process_table **ret)
{
	struct process_table *table = malloc(sizeof(*table));

	if (!table)
		return -ENOMEM;
	*table = (struct process_table){
		.options = *options,
		.processes =
			hashmap_make(sizeof(uint64_t), sizeof(struct process_entry), THREADS_MAX),
		.threads = hashmap_make(sizeof(uint32_t), sizeof(struct thread), THREADS_MAX),
		.suspects = hashmap_make(sizeof(uint64_t), sizeof(struct suspect), SUSPECTS_MAX),
		.cgroups = cgroup_paths_make(),
		.mapping_budget = MAPPINGS_MAX,
	};
	table->cgroup_ids_usable = !options->live || cgroup_paths_scan(&table->cgroups);
	*ret = table;
	return 0;
}

void process_table_free(struct process_table *table)
{
	if (!table)
		return;
	process_table_forget(table);
	cgroup_paths_deinit(&table->cgroups);
	identity_unref(table->untracked);
	hashmap_deinit(&table->suspects);
	free(table->notes);
	free(table);
}

void process_table_set_frugal(struct process_table *table, bool frugal)
{
	table->frugal = frugal;
}

void process_table_expect_uids(struct process_table *table, bool samples_have_uids)
{
	table->samples_have_uids = samples_have_uids;
}

uint64_t process_table_overflows(const struct process_table *table)
{
	return table->overflows;
}
