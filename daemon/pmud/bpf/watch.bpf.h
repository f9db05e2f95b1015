/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tells the daemon of every exec and move to a cgroup, and of samples that may be in new code. It
 * wakes the daemon only if it must hurry.
 */
#pragma once

#include "kernel-types.bpf.h"
#include "process/watch-note.h"
#include "spent.bpf.h"

#define NOTE_RING_BYTES 16384
/* The least time from one note of a sample to the next, if there is new code or only may be. */
#define NEW_CODE_NSEC 5000000
#define DOUBT_NSEC 100000000

/* Set by the loader. */
const volatile bool can_watch = false;

/* The daemon writes it through a mapping. */
struct familiar_programs familiar = { 0 };

/* libbpf rounds it up to pages. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, NOTE_RING_BYTES);
} notes SEC(".maps");

/* A process, at its last sample that woke the daemon. */
struct sighting {
	__u64 code; /* changes with an exec, and with the size of its executable mappings */
	__u64 faults;
};

/* By pid. The loader sets its size. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct sighting));
} sightings SEC(".maps");

/* When the last of them was. */
__u64 sighted = 0;

/* Returns whether it found room. */
static __always_inline bool send_note(struct watch_note *note)
{
	bool is_urgent = !note->is_familiar ||
			 bpf_ringbuf_query(&notes, BPF_RB_AVAIL_DATA) > NOTE_RING_BYTES / 4;

	note->time = bpf_ktime_get_ns();
	return bpf_ringbuf_output(&notes, note, sizeof(*note),
				  is_urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP) == 0;
}

/* Ends a program's run, which began at `start`. */
static __always_inline void count_run(__u64 start)
{
	__sync_fetch_and_add(&spent_nsec, bpf_ktime_get_ns() - start);
}

/*
 * Only code that is sampled needs names, so this is the time to open its file. A library that takes
 * the place of one of the same size shows only in page faults, which mostly have other causes.
 */
static __always_inline void watch_sample(const struct task_struct *task, __u64 now)
{
	const struct mm_struct *mm = task->mm;
	const struct sighting *last;
	struct sighting sighting;
	struct watch_note note;
	__u32 pid = task->tgid;
	__s64 passed = now - sighted;

	if (!can_watch || familiar.mount == 0 || !mm || passed < NEW_CODE_NSEC)
		return;
	sighting.code = mm->start_stack + mm->exec_vm;
	sighting.faults = task->min_flt;
	last = bpf_map_lookup_elem(&sightings, &pid);
	if (last && last->code == sighting.code &&
	    (last->faults == sighting.faults || passed < DOUBT_NSEC))
		return;
	__builtin_memset(&note, 0, sizeof(note));
	note.kind = WATCH_SAMPLE;
	note.pid = pid;
	if (!send_note(&note))
		return;
	sighted = now;
	bpf_map_update_elem(&sightings, &pid, &sighting, BPF_ANY);
}

/* A mount belongs to one namespace, so this leaves out containers as well as chroots. */
static __always_inline bool is_host_root(const struct path *root)
{
	const struct mount *mount =
		(const void *)root->mnt - bpf_core_field_offset(struct mount, mnt);

	return (__u64)BPF_CORE_READ(mount, mnt_id) == familiar.mount &&
	       BPF_CORE_READ(mount, mnt.mnt_root) == root->dentry;
}

static __always_inline bool is_listed(__u64 inode)
{
	for (__u32 i = 0; i < HELD_FILES_MAX; i++)
		if (familiar.inodes[i] == inode)
			return inode != 0;
	return false;
}

SEC("raw_tp/sched_process_exec")
int watch_exec(__attribute__((unused)) void *context)
{
	__u64 start = bpf_ktime_get_ns();
	const struct task_struct *task = (const void *)bpf_get_current_task();
	const struct file *program = BPF_CORE_READ(task, mm, exe_file);
	struct path root = BPF_CORE_READ(task, fs, root);
	struct watch_note note;

	__builtin_memset(&note, 0, sizeof(note));
	note.kind = WATCH_EXEC;
	note.pid = bpf_get_current_pid_tgid() >> 32;
	note.uid = (__u32)bpf_get_current_uid_gid();
	note.is_on_host = is_host_root(&root);
	note.is_familiar = note.is_on_host && BPF_CORE_READ(program, f_path).mnt == root.mnt &&
			   is_listed(BPF_CORE_READ(program, f_inode, i_ino));
	send_note(&note);
	count_run(start);
	return 0;
}

/* Its arguments are the cgroup, its path and the task. */
SEC("raw_tp/cgroup_attach_task")
int watch_move(struct bpf_raw_tracepoint_args *context)
{
	__u64 start = bpf_ktime_get_ns();
	const struct task_struct *task = (const void *)context->args[2];
	struct watch_note note;

	__builtin_memset(&note, 0, sizeof(note));
	note.kind = WATCH_MOVE;
	note.pid = BPF_CORE_READ(task, tgid);
	send_note(&note);
	count_run(start);
	return 0;
}
