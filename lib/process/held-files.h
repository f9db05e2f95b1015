/*
 * The system's own programs and libraries, which are mapped again and again. Each is held by an
 * O_PATH descriptor. So its inode number stays its own, and one statx() tells whether a new mapping
 * has the binary that an earlier one had: no path is followed and no thread is woken.
 */
#pragma once

#include "base/hashmap.h"
#include "binary/loader.h"
#include "process/watch-note.h"
#include "record/record.h"

struct held_files {
	uint64_t mount; /* 0 if nothing is held */
	struct hashmap files;
	size_t bytes;            /* of their tables */
	struct hashmap restless; /* of programs */
	uint64_t restless_until;
	/* Lists the inodes of `files`, in their order; or NULL. */
	volatile struct familiar_programs *familiar;
};

/* Has no padding. */
struct held_key {
	uint64_t device;
	uint64_t inode;
	uint64_t path_hash;
};

struct held_key held_key_make(uint32_t major, uint32_t minor, uint64_t inode, const char *path);

/* `mount` is from located_host_mount(), or 0. `familiar` is borrowed, and may be NULL. */
void held_files_init(struct held_files *held, uint64_t mount,
		     volatile struct familiar_programs *familiar);
void held_files_deinit(struct held_files *held);

/*
 * Holds a binary if there is room, and takes the file's descriptor in any case. That is -1 for the
 * vDSO, which never changes.
 */
void held_files_add(struct held_files *held, const struct held_key *key, struct binary *binary,
		    const struct located *file);

bool held_files_has(const struct held_files *held, const struct held_key *key);

/* The binary, borrowed, that a mapping of that wall time has; NULL if that is not certain. */
struct binary *held_files_find(struct held_files *held, const struct held_key *key,
			       int64_t mapped_usec);

/* A process runs that program. If it is held and not restless, its next exec need wake nobody. */
void held_files_note_program(struct held_files *held, const struct held_key *program);

/* The program has used what may not outlast it, such as a new library or a perf map. */
void held_files_note_restless(struct held_files *held, const struct held_key *program);

/* Lets go of files that were deleted, or not mapped for long. Call it about once a window. */
void held_files_sweep(struct held_files *held, uint64_t now);
