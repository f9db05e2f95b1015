/* A file that has been found, and whether it is still what it was. */
#pragma once

#include "base/macro.h"

/* What changes whenever a file's content does. Has no padding. */
struct file_identity {
	uint64_t device;
	uint64_t inode;
	uint64_t size;
	int64_t modified_nsec;
	int64_t changed_nsec;
	uint64_t fingerprint; /* of the first bytes, where the times tell too little; else 0 */
};

struct located {
	int fd; /* O_PATH */
	uint32_t links;
	uint64_t mount; /* its id, or 0 if unknown */
	struct file_identity identity;
};

/* False unless it is a regular file. The descriptor stays the caller's. `flags` are statx()'s. */
bool located_describe(int fd, int flags, struct located *ret);

/* Opens an O_PATH descriptor's file for reading, or gives -1. */
int located_reopen(int fd);

/* A hash of the file's start, which is where a build id is; 0 if it cannot be read. */
uint64_t located_fingerprint(int fd);

/* Whether it still has the content that it was found with. Asks no server, so it cannot hang. */
bool located_is_unchanged(const struct located *file);

/*
 * The same for a file with a fingerprint, where nothing but its deletion may explain a new change
 * time. Only then is it read.
 */
bool located_is_untouched(const struct located *file);

/*
 * The id of the mount at the host's root, or 0 unless that is a local disk whose inode numbers tell
 * files apart. A descriptor there blocks no unmount, and asking for its times never waits.
 */
uint64_t located_host_mount(void);

/* Whether it is on that mount, and old enough to be part of the system rather than of a build. */
bool located_is_lasting(const struct located *file, uint64_t mount);
