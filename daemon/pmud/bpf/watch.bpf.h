/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tells the daemon of every exec and move to a cgroup, and wakes it only if it must hurry. */
#pragma once

#include "kernel-types.bpf.h"
#include "process/watch-note.h"
#include "spent.bpf.h"

#define NOTE_RING_BYTES 16384

/* The daemon writes it through a mapping. */
struct familiar_programs familiar = { 0 };

/* libbpf rounds it up to pages. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, NOTE_RING_BYTES);
} notes SEC(".maps");

/* Ends a program's run, which began at `start`. */
static __always_inline void send_note(struct watch_note *note, __u64 start)
{
	bool is_urgent = !note->is_familiar ||
			 bpf_ringbuf_query(&notes, BPF_RB_AVAIL_DATA) > NOTE_RING_BYTES / 4;

	note->time = bpf_ktime_get_ns();
	bpf_ringbuf_output(&notes, note, sizeof(*note),
			   is_urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
	__sync_fetch_and_add(&spent_nsec, bpf_ktime_get_ns() - start);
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
	send_note(&note, start);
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
	send_note(&note, start);
	return 0;
}
