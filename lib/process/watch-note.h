/*
 * What the BPF programs that watch execs and cgroups tell the daemon, and what it tells them. They
 * include this too.
 */
#pragma once

#include <linux/types.h>

#define HELD_FILES_MAX 256

/* Programs whose exec wakes nobody, if it is under the root of that very mount. */
struct familiar_programs {
	__u64 mount;
	__u64 inodes[HELD_FILES_MAX]; /* or 0 */
};

enum watch_note_kind {
	WATCH_EXEC,
	WATCH_MOVE,   /* to another cgroup, in any hierarchy */
	WATCH_SAMPLE, /* of a process that may have mapped code since the last such note */
};

struct watch_note {
	__u64 time; /* monotonic; after the exec's side-band record */
	__u32 pid;
	__u8 kind;
	/* The rest is of an exec. */
	__u8 is_on_host; /* under the root of the familiar programs' mount */
	__u8 is_familiar;
	__u32 uid;
};
