/*
 * From a mapping to its binary, without ever making the caller wait for a file system or a parser.
 * All calls on one loader come from one thread at a time.
 */
#pragma once

#include "base/error.h"
#include "binary/binary.h"
#include "binary/located.h"

struct cache;
struct loader;

struct loader_options {
	const char *cache_directory; /* keeps tables between runs, and is made if absent; or NULL */
	uint64_t cache_size;         /* its bound in bytes; 0 for 256 MiB */
	uint64_t open_timeout_usec;  /* 0 for 2 s */
	const struct notifier *notifier; /* hears if the cache cannot be used; may be NULL */
};

/* Strings are copied. A path of "[vdso]" is served from this process's own vDSO. */
struct loader_request {
	const char *path; /* as the process saw it; " (deleted)" at its end is understood */

	/* A mapping on this machine, if `pid` is not 0. The file must have this inode. */
	uint32_t pid;
	uint64_t start;
	uint64_t end;
	uint32_t major;
	uint32_t minor;
	uint64_t inode;
	uint64_t generation; /* 0 if unknown, as in /proc/PID/maps */
	int64_t mapped_usec; /* wall time at or after the mmap; a file written later is refused */
	/* Those who may still see the file once the process is gone. */
	uint32_t parent;        /* or 0 */
	const char *cgroup;     /* or NULL */
	uint64_t lasting_mount; /* from located_host_mount(), to hear of lasting files; or 0 */

	/* Otherwise a mapping in a recording. The file must have this build id. */
	const char *build_id; /* hex, maybe padded with zeroes; without one the binary is unread */
	const char *symfs;    /* a folder that stands for the recorded machine's root, or NULL */
};

int loader_new(const struct loader_options *options, struct loader **ret, struct error *err);

/* Drops unanswered requests, ends the helper and does not wait for an open that hangs. */
void loader_free(struct loader *loader);
DEFINE_CLEANUP(struct loader, loader_free)

/*
 * After 0, exactly one answer follows, with an unread binary if the file could not be had. After
 * -ENOBUFS (too many answers are outstanding) or -ENOMEM, none does.
 */
int loader_submit(struct loader *loader, const struct loader_request *request, uint64_t cookie);

/* Readable from when there is an answer until loader_take() has returned false. */
int loader_fd(const struct loader *loader);

/* The caller owns the reference and the descriptor. */
struct loader_answer {
	uint64_t cookie;
	/* The same path and file give the same one for as long as anyone holds it. */
	struct binary *binary;
	/* The file, if located_is_lasting() on the request's mount. Else its descriptor is -1. */
	struct located lasting;
};

/* Takes an answer, if there is one. */
bool loader_take(struct loader *loader, struct loader_answer *ret);

/* Closes a lasting file on another thread: if it was deleted, that waits for the disk. */
void loader_close(int fd);

/* Submits and waits for that answer, leaving others alone. Fails only for lack of memory. */
int loader_load(struct loader *loader, const struct loader_request *request, struct binary **ret);

/* For the tables of the kernel. It lives as long as the loader. */
struct cache *loader_cache(struct loader *loader);

/* Call now and then, so that only the tables in use stay resident, not all that ever were. */
void loader_rest(struct loader *loader);

struct loader_stats {
	uint64_t parsed;     /* files that the helper read */
	uint64_t from_cache; /* files whose tables were on disk */
	uint64_t unparsable; /* files on which the helper failed */
	uint64_t not_found;  /* requests with no route to the very file that was mapped */
	uint64_t timed_out;  /* requests given up because a file system hung */
	uint64_t refused;    /* requests that found a queue full */
	uint64_t binaries;   /* now held in memory */
};

struct loader_stats loader_stats(struct loader *loader);
