#include "process/watch.h"

#include "base/array.h"
#include "process/table.h"

/* Long enough for an interpreter to load its modules. Each file that is not held adds to it. */
#define ALERT_NSEC (2 * NSEC_PER_SEC)
#define NOTES_MAX 1024

bool table_is_watched(const struct process_table *table)
{
	return table->options.files->held.familiar;
}

void table_suspect(struct process_table *table, uint32_t pid, uint64_t time)
{
	struct suspect *suspect = hashmap_ensure(&table->suspects, &(uint64_t){ pid }, NULL);
	uint64_t *until = suspect ? &suspect->until : &table->alert_until;

	*until = MAX(*until, time + ALERT_NSEC);
}

void table_acquit(struct process_table *table, uint32_t pid, uint64_t time)
{
	struct suspect *suspect = hashmap_find(&table->suspects, &(uint64_t){ pid });

	/* A later suspicion is of the next process with that pid. */
	if (suspect && suspect->until <= time + ALERT_NSEC)
		hashmap_remove(&table->suspects, suspect);
}

bool process_table_is_alert(const struct process_table *table, uint64_t now)
{
	HASHMAP_FOREACH(const struct suspect, suspect, &table->suspects)
		if (now < suspect->until)
			return true;
	return now < table->alert_until;
}

void process_table_add_note(struct process_table *table, const struct watch_note *note)
{
	/* It only starts the round, which finds out whether anything is new. */
	if (note->kind == WATCH_SAMPLE)
		return;

	struct process *process = table_find_process(table, note->pid);

	/* An alert reader is quicker than the end of an exec. */
	if (note->kind == WATCH_EXEC && process && process->awaits_note) {
		process->awaits_note = false;
		process->is_on_host = note->is_on_host;
	}
	if (note->kind == WATCH_MOVE || !note->is_familiar)
		table_suspect(table, note->pid, note->time);
	if (note->kind == WATCH_MOVE)
		table->moved = MAX(table->moved, note->time);
	if (table->n_notes == NOTES_MAX ||
	    !ARRAY_RESERVE(table->notes, table->notes_capacity, table->n_notes + 1))
		return;
	table->notes[table->n_notes++] = *note;
	table->n_moves += note->kind == WATCH_MOVE;
}

const struct watch_note *table_find_exec_note(const struct process_table *table,
					      const struct sideband *exec)
{
	for (const struct watch_note *note = table->notes; note < table->notes + table->n_notes;
	     note++)
		if (note->pid == exec->pid && note->time >= exec->time && note->kind == WATCH_EXEC)
			return note;
	return NULL;
}

/* Right after a move, forks race with the look at the process that moved. */
bool table_knows_cgroup(const struct process_table *table, const struct process *process,
			uint64_t time)
{
	return table_is_watched(table) && process->cgroup && time > table->moved + ALERT_NSEC &&
	       time < process->cgroup_refreshed + CGROUP_TRUST_NSEC;
}

void table_apply_moves(struct process_table *table, uint64_t time)
{
	for (size_t i = 0; table->n_moves > 0 && i < table->n_notes; i++) {
		struct watch_note *note = &table->notes[i];

		if (note->kind != WATCH_MOVE || note->time > time || note->pid == ID_UNKNOWN)
			continue;

		struct process *process = table_find_process(table, note->pid);

		if (process)
			process_refresh_cgroup(process, time);
		note->pid = ID_UNKNOWN;
		table->n_moves--;
	}
}

void process_table_retire_notes(struct process_table *table, uint64_t time)
{
	size_t kept = 0;

	table_apply_moves(table, time);
	for (size_t i = 0; i < table->n_notes; i++)
		if (table->notes[i].time > time)
			table->notes[kept++] = table->notes[i];
	table->n_notes = kept;
	for (uint32_t i = table->suspects.count; i-- > 0;) {
		struct suspect *suspect = hashmap_at(&table->suspects, i);

		if (suspect->until <= time)
			hashmap_remove(&table->suspects, suspect);
	}
}
