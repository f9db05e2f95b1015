/* The inside of the process table. Private to this folder. */
#pragma once

#include "base/clock.h"
#include "process/cgroup.h"
#include "process/watch.h"

#define THREADS_MAX 262144
#define THREADS_PER_PROCESS_MAX (THREADS_MAX / 8)
#define MAPPINGS_MAX 1048576
/* The last half of the mappings is kept for processes with no more than this many. */
#define FEW_MAPPINGS 1024
#define SUSPECTS_MAX 64
#define COMM_MAX 64 /* kernel workers have longer names than other threads */

/* A thread still runs after its exit record, for long if it has much memory to free. */
#define LINGER_NSEC (3 * NSEC_PER_SEC)
/* No record tells of setuid(), or of a move to another cgroup. */
#define REFRESH_NSEC (2 * NSEC_PER_SEC)
/* Even while moves are watched, a cgroup can be renamed, and a note can be lost. */
#define CGROUP_TRUST_NSEC (30 * NSEC_PER_SEC)
#define CGROUP_SCAN_NSEC (300 * NSEC_PER_SEC)

struct process {
	unsigned references; /* one for the table while it is current, one for each thread */
	unsigned living_threads;
	bool current;
	bool expects_exe;      /* the next program that it maps is its executable */
	bool just_executed;    /* and whatever it maps next is a program */
	bool lacks_mappings;   /* some were given up or never seen */
	bool cgroup_is_legacy; /* it is not the one that samples tell of */
	bool awaits_note;      /* of its exec */
	bool is_on_host;       /* that note said so */
	uint32_t pid;
	uint32_t parent; /* the pid that forked it, or 0 */
	uint32_t uid;
	uint64_t serial;
	uint64_t executed; /* when, or 0 if that was not seen */
	uint64_t uid_refreshed;
	uint64_t cgroup_refreshed;
	uint64_t next_discovery;
	struct held_key program; /* zero unless its exec was seen */
	char *exe;
	char *cgroup;
	struct address_space *space;
};

struct process_entry {
	uint64_t pid;
	struct process *process;
};

struct thread {
	uint32_t tid;
	bool exited;
	uint64_t exit_time;
	struct process *process;
	struct identity *identity; /* as last handed out */
	char comm[COMM_MAX];
};

struct suspect {
	uint64_t pid;
	uint64_t until;
};

struct process_table {
	struct process_options options;
	struct hashmap processes;
	struct hashmap threads;
	struct cgroup_paths cgroups;
	bool cgroup_ids_usable;
	bool needs_scan;
	bool frugal;
	bool samples_have_uids;
	uint64_t next_cgroup_scan;
	size_t mapping_budget;
	uint64_t serial;
	uint64_t overflows;
	struct identity *untracked; /* the last one made for a sample without a thread */
	struct watch_note *notes;   /* for each process, in order of time */
	size_t n_notes;
	size_t notes_capacity;
	size_t n_moves; /* among them, that have yet to be applied */
	struct hashmap suspects;
	uint64_t alert_until; /* for those that found no room there */
	uint64_t moved;       /* the time of the last move */
};

/* ---- process.c ---- */

struct process *table_find_process(const struct process_table *table, uint64_t pid);
/* Takes over a pid, with the uid and cgroup of `before`, which may be NULL or that pid's. */
struct process *table_start_process(struct process_table *table, uint64_t pid,
				    const struct process *before);
void table_end_thread(struct process_table *table, struct thread *thread, uint64_t time);
struct thread *table_start_thread(struct process_table *table, struct process *process,
				  uint32_t tid, const char *comm);
struct thread *table_find_thread(const struct process_table *table, const struct process *process,
				 uint32_t tid);
void process_set_exe(struct process *process, const char *path);

/* ---- mappings.c ---- */

/* Returns the mapping's file, borrowed, if it has one. */
struct mapped_file *table_add_mapping(struct process_table *table, struct process *process,
				      const struct sideband_mmap *mmap, int64_t mapped_usec);
bool table_is_short_of_mappings(const struct process_table *table);

/* ---- watch.c ---- */

/* Whether notes come at all. */
bool table_is_watched(const struct process_table *table);
/* Makes the table alert for a while, or until that process is acquitted by its end. */
void table_suspect(struct process_table *table, uint32_t pid, uint64_t time);
void table_acquit(struct process_table *table, uint32_t pid, uint64_t time);
/* NULL if there is none, or none yet. */
const struct watch_note *table_find_exec_note(const struct process_table *table,
					      const struct sideband *exec);
/* Whether the cgroup that it has inherited, or was last seen in, must still be its own. */
bool table_knows_cgroup(const struct process_table *table, const struct process *process,
			uint64_t time);
/* Looks up the new cgroups of the processes that had moved by then. */
void table_apply_moves(struct process_table *table, uint64_t time);

/* ---- discover.c ---- */

void process_refresh_uid(struct process *process, uint64_t time);
void process_refresh_cgroup(struct process *process, uint64_t time);
struct process *table_ensure_process(struct process_table *table, uint32_t pid);
void table_rediscover_mappings(struct process_table *table, struct process *process, uint32_t tid);
