/*
 * A file as some processes mapped it, and the binary that it turns out to be. An inode can be
 * rewritten, so a new mapping relies on an earlier look at the file only if that is still held.
 */
#pragma once

#include "process/held-files.h"

/* A process that has a file mapped, with all that may lead to the file. */
struct file_user {
	uint64_t serial;
	uint32_t pid;
	uint32_t parent;    /* or 0 */
	const char *cgroup; /* or NULL */
	uint64_t start;
	uint64_t end;
	/* What it runs, if that was started under the host's root; else NULL. */
	const struct held_key *program;
};

struct mapped_file {
	unsigned references;
	bool loading;
	bool has_tables;
	uint64_t serial;
	struct binary *binary; /* NULL until it is loaded */
	uint32_t major;
	uint32_t minor;
	uint64_t inode;
	uint64_t generation;
	int64_t mapped_usec;
	struct build_id build_id;
	char path[];
};

/* Tells a recording's build id for a path, if it lists one. */
typedef bool (*build_id_fn)(void *userdata, const char *path, struct build_id *ret);

struct file_source {
	struct loader *loader;
	/* These four are set for a recording, whose files are found by build id and waited for. */
	build_id_fn build_id;
	void *userdata;
	const char *symfs;
	/*
	 * If it was made on this machine, a wall time near its start, else 0; may be NULL. perf
	 * lists build ids only for files that held a leaf, and in a pipe for none. Such a file is
	 * taken if it is the very inode that was mapped, unwritten since then.
	 */
	const int64_t *recorded_here;
	/* For sampling a whole machine: as in held_files_init(). */
	uint64_t host_mount;
	volatile struct familiar_programs *familiar;
};

struct file_set {
	struct file_source source;
	struct hashmap recent; /* files that further mappings may share */
	struct held_files held;
	struct hashmap loading;
	struct hashmap failed; /* attempts, all of which are forgotten at one time */
	uint64_t failed_until;
	uint64_t serial;
};

void file_set_init(struct file_set *set, const struct file_source *source);
void file_set_deinit(struct file_set *set);

/* A reference to the file of a mapping made at that wall time, or NULL if memory ran out. */
struct mapped_file *file_set_get(struct file_set *set, const struct sideband_mmap *mmap,
				 int64_t mapped_usec);

/* From now on, mappings get files of their own, which are looked at afresh. */
void file_set_end_sharing(struct file_set *set);

/*
 * Asks for a binary that the file lacks, through that process's mapping: afterwards it is loading,
 * or loaded, unless memory ran out. A failure may have been that process's or that moment's, so
 * each process gets an attempt of its own, and another now and then.
 */
void file_set_load(struct file_set *set, struct mapped_file *file, const struct file_user *user);

/* Takes the loader's answers. True if there were any. */
bool file_set_poll(struct file_set *set);

struct held_key mapped_file_key(const struct mapped_file *file);

struct mapped_file *mapped_file_ref(struct mapped_file *file);
void mapped_file_unref(struct mapped_file *file);
DEFINE_CLEANUP(struct mapped_file, mapped_file_unref)

struct build_id_text {
	char text[2 * BUILD_ID_MAX + 1];
};

struct build_id_text build_id_format(const struct build_id *id);
