#include "process/held-files.h"

#include "base/clock.h"

#define BYTES_MAX (64 * MIB)
#define RESTLESS_MAX 4096
/* A library is new for only a while. */
#define RESTLESS_NSEC (3600 * NSEC_PER_SEC)
#define UNUSED_NSEC (600 * NSEC_PER_SEC)

struct held_file {
	struct held_key key;
	struct located file;
	struct binary *binary;
	uint64_t used;
};

struct held_key held_key_make(uint32_t major, uint32_t minor, uint64_t inode, const char *path)
{
	return (struct held_key){ (uint64_t)major << 32 | minor, inode,
				  hash_bytes(path, strlen(path)) };
}

void held_files_init(struct held_files *held, uint64_t mount,
		     volatile struct familiar_programs *familiar)
{
	*held = (struct held_files){
		.mount = mount,
		.files = hashmap_make(sizeof(struct held_key), sizeof(struct held_file),
				      HELD_FILES_MAX),
		.restless = hashmap_make(sizeof(struct held_key), sizeof(struct held_key),
					 RESTLESS_MAX),
		.restless_until = monotonic_nsec() + RESTLESS_NSEC,
		.familiar = familiar,
	};
	if (familiar)
		familiar->mount = mount;
}

static void let_go(struct held_files *held, struct held_file *entry)
{
	uint32_t index = hashmap_index(&held->files, entry), last = held->files.count - 1;

	if (held->familiar) {
		held->familiar->inodes[index] = held->familiar->inodes[last];
		held->familiar->inodes[last] = 0;
	}
	if (entry->file.fd >= 0)
		loader_close(entry->file.fd);
	held->bytes -= binary_size(entry->binary);
	binary_unref(entry->binary);
	hashmap_remove(&held->files, entry);
}

void held_files_deinit(struct held_files *held)
{
	while (held->files.count > 0) {
		struct held_file *entry = hashmap_at(&held->files, 0);

		closep(&entry->file.fd);
		entry->file.fd = -1;
		let_go(held, entry);
	}
	hashmap_deinit(&held->files);
	hashmap_deinit(&held->restless);
}

void held_files_add(struct held_files *held, const struct held_key *key, struct binary *binary,
		    const struct located *file)
{
	bool added = false;
	struct held_file *entry = held->bytes + binary_size(binary) <= BYTES_MAX
					  ? hashmap_ensure(&held->files, key, &added)
					  : NULL;

	if (added) {
		*entry = (struct held_file){ *key, *file, binary_ref(binary), monotonic_nsec() };
		held->bytes += binary_size(binary);
	} else if (file->fd >= 0) {
		close(file->fd);
	}
}

bool held_files_has(const struct held_files *held, const struct held_key *key)
{
	return hashmap_find(&held->files, key);
}

struct binary *held_files_find(struct held_files *held, const struct held_key *key,
			       int64_t mapped_usec)
{
	struct held_file *entry = hashmap_find(&held->files, key);

	/* An old mapping may be of what the inode had in it before. */
	if (!entry || entry->file.identity.changed_nsec / NSEC_PER_USEC > mapped_usec)
		return NULL;
	if (entry->file.fd >= 0 && !located_is_untouched(&entry->file)) {
		let_go(held, entry);
		return NULL;
	}
	entry->used = monotonic_nsec();
	return entry->binary;
}

static void set_familiar(struct held_files *held, const struct held_key *program, bool familiar)
{
	const struct held_file *entry = hashmap_find(&held->files, program);

	if (entry && held->familiar)
		held->familiar->inodes[hashmap_index(&held->files, entry)] =
			familiar ? program->inode : 0;
}

void held_files_note_program(struct held_files *held, const struct held_key *program)
{
	set_familiar(held, program, !hashmap_find(&held->restless, program));
}

void held_files_note_restless(struct held_files *held, const struct held_key *program)
{
	/* Programs that are not held come and go. Those that matter show themselves again. */
	if (held->restless.count == RESTLESS_MAX)
		hashmap_deinit(&held->restless);
	(void)hashmap_ensure(&held->restless, program, NULL);
	set_familiar(held, program, false);
}

void held_files_sweep(struct held_files *held, uint64_t now)
{
	if (now > held->restless_until) {
		hashmap_deinit(&held->restless);
		held->restless_until = now + RESTLESS_NSEC;
	}
	for (uint32_t i = held->files.count; i-- > 0;) {
		struct held_file *entry = hashmap_at(&held->files, i);
		struct located status;

		if (entry->file.fd >= 0 &&
		    (now > entry->used + UNUSED_NSEC ||
		     !located_describe(entry->file.fd, 0, &status) || status.links == 0))
			let_go(held, entry);
	}
}
