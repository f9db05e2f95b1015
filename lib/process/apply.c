/* Side-band records, as changes to the table. */
#include "process/table.h"

static void apply_fork(struct process_table *table, const struct sideband *record)
{
	bool is_thread = record->pid == record->task.parent_pid;
	bool inherits = !record->task.synthetic && record->task.parent_pid != 0;
	struct process *parent =
		is_thread || inherits ? table_ensure_process(table, record->task.parent_pid) : NULL;
	const struct thread *creator = table_find_thread(table, parent, record->task.parent_tid);
	struct process *process = parent;

	/* Once, rather than for each of its children. */
	if (parent && !is_thread && table_is_watched(table) && !table->frugal &&
	    record->time > parent->cgroup_refreshed + CGROUP_TRUST_NSEC / 2)
		process_refresh_cgroup(parent, record->time);
	if (!is_thread && record->task.synthetic)
		process = table_ensure_process(table, record->pid);
	else if (!is_thread)
		process = table_start_process(table, record->pid, parent);
	if (!process)
		return;
	if (parent && !is_thread) {
		process->space = address_space_ref(parent->space);
		process->lacks_mappings = parent->lacks_mappings || !parent->space;
		process->uid_refreshed = parent->uid_refreshed;
		process->program = parent->program;
		process->is_on_host = parent->is_on_host;
		process_set_exe(process, parent->exe);
	}
	if (!record->task.synthetic || !table_find_thread(table, process, record->tid))
		table_start_thread(table, process, record->tid, creator ? creator->comm : NULL);
}

/* Programs such as sudo change the uid and the cgroup between fork and exec. */
static void find_owner(struct process_table *table, struct process *process,
		       const struct sideband *exec)
{
	const struct watch_note *note = table_find_exec_note(table, exec);

	process->executed = exec->time;
	process->uid = note ? note->uid : ID_UNKNOWN;
	process->awaits_note = !note;
	process->is_on_host = note && note->is_on_host;
	if (note)
		process->uid_refreshed = exec->time;
	else if (!table->frugal && !table->samples_have_uids)
		process_refresh_uid(process, exec->time);
	if (!table->frugal && !table_knows_cgroup(table, process, exec->time))
		process_refresh_cgroup(process, exec->time);
}

static void apply_exec(struct process_table *table, const struct sideband *record)
{
	struct process *process =
		table_start_process(table, record->pid, table_find_process(table, record->pid));

	if (!process)
		return;
	table_start_thread(table, process, record->tid, record->comm.name);
	process->just_executed = true;
	if (table->options.live)
		find_owner(table, process, record);
}

static void apply_comm(struct process_table *table, const struct sideband *record)
{
	struct process *process = table_ensure_process(table, record->pid);
	struct thread *thread = table_find_thread(table, process, record->tid);

	if (!process)
		return;
	if (thread)
		snprintf(thread->comm, sizeof(thread->comm), "%s", record->comm.name);
	else
		table_start_thread(table, process, record->tid, record->comm.name);
	/* Before Linux 3.16 nothing marks the record of an exec. */
	if (table->options.unmarked_execs && record->pid == record->tid)
		process->expects_exe = true;
}

/* By its first sample, the process and its file may both be gone. */
static void load_code(struct process_table *table, struct process *process,
		      const struct sideband *record, struct mapped_file *file, bool is_first)
{
	/* A runtime may have forked it straight into its container, which is no move. */
	if (is_first && process->cgroup_refreshed < process->executed &&
	    !held_files_has(&table->options.files->held, &process->program))
		process_refresh_cgroup(process, record->time);

	struct file_user user = {
		.serial = process->serial,
		.pid = process->pid,
		.parent = process->parent,
		.cgroup = process->cgroup,
		.start = record->mmap.start,
		.end = record->mmap.start + record->mmap.size,
		.program = process->is_on_host ? &process->program : NULL,
	};

	file_set_load(table->options.files, file, &user);
	if (!file->has_tables)
		table_suspect(table, process->pid, record->time);
}

static void apply_live_code(struct process_table *table, struct process *process,
			    const struct sideband *record, struct mapped_file *file, bool is_first)
{
	struct held_files *held = &table->options.files->held;

	if (file && is_first)
		process->program = mapped_file_key(file);
	if (file && !table->frugal)
		load_code(table, process, record, file, is_first);
	if (file && is_first)
		held_files_note_program(held, &process->program);
	/* Compiled code has its names in a perf map, which is found through the living process. */
	if (!file && startswith(record->mmap.path, "//anon")) {
		held_files_note_restless(held, &process->program);
		table_suspect(table, process->pid, record->time);
	}
}

static void apply_mmap(struct process_table *table, const struct sideband *record)
{
	const struct sideband_mmap *mmap = &record->mmap;
	struct process *process = table_ensure_process(table, record->pid);

	if (!process)
		return;

	bool live = table->options.live, is_first = process->just_executed && process->expects_exe;
	int64_t age = live ? (int64_t)(monotonic_nsec() - record->time) / NSEC_PER_USEC : 0;
	struct mapped_file *file =
		table_add_mapping(table, process, mmap, live ? wall_usec() - age : 0);

	if (live && mmap->executable)
		apply_live_code(table, process, record, file, is_first);
}

static void apply_exit(struct process_table *table, const struct sideband *record)
{
	struct thread *thread =
		table_find_thread(table, table_find_process(table, record->pid), record->tid);

	if (!thread)
		return;
	table_end_thread(table, thread, record->time);
	if (thread->process->living_threads == 0)
		table_acquit(table, record->pid, record->time);
}

void process_table_apply(struct process_table *table, const struct sideband *record)
{
	if (record->kind == SIDEBAND_CGROUP && table->cgroup_ids_usable)
		cgroup_paths_add(&table->cgroups, record->cgroup.id, record->cgroup.path);
	if (record->pid == ID_UNKNOWN)
		return;
	/* Tasks outside our pid namespace all have pid 0, and must not be taken for one process. */
	if (record->pid == 0 && table->options.live)
		return;

	table_apply_moves(table, record->time);
	if (record->kind == SIDEBAND_FORK)
		apply_fork(table, record);
	else if (record->kind == SIDEBAND_COMM && record->comm.exec)
		apply_exec(table, record);
	else if (record->kind == SIDEBAND_COMM)
		apply_comm(table, record);
	else if (record->kind == SIDEBAND_MMAP)
		apply_mmap(table, record);
	else if (record->kind == SIDEBAND_EXIT)
		apply_exit(table, record);
}
