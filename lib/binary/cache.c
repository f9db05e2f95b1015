#include "binary/cache.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"

#define SUFFIX ".tables"
#define NAME_SIZE 64
#define DIGITS 32
#define BLOCK_SIZE 4096
/* Listing the folder takes a stat() for each file, so it makes room for this part of the limit. */
#define ALLOWANCE_SHARE 32

struct stored {
	int64_t used_nsec;
	uint64_t size;
	char name[NAME_SIZE];
};

/* Whoever can write to a mapped file can change it after the check, or cut it for a SIGBUS. */
static bool is_ours_alone(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
	       !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/* A new account has no ~/.cache yet. */
static void make_parent(const char *path)
{
	AUTO_FREE char *copy = strdup(path);

	if (copy)
		(void)mkdir(dirname(copy), 0700);
}

int cache_open(const char *path, uint64_t size_limit, struct cache *ret, struct error *err)
{
	make_parent(path);
	if (mkdir(path, 0700) < 0 && errno != EEXIST)
		return error_set(err, negative_errno(), "Cannot make the cache folder %s: %m",
				 path);

	AUTO_CLOSE int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (directory < 0)
		return error_set(err, negative_errno(), "Cannot open the cache folder %s: %m",
				 path);
	if (!is_ours_alone(directory))
		return error_set(
			err, -EPERM,
			"Other users can write to the cache folder %s: give it to user %u, with mode 0700",
			path, geteuid());
	*ret = (struct cache){ TAKE_FD(directory), size_limit, 0 };
	return 0;
}

static void name_file(const struct file_identity *file, char name[NAME_SIZE])
{
	XXH128_hash_t hash = XXH3_128bits_withSeed(file, sizeof(*file), TABLES_VERSION);

	snprintf(name, NAME_SIZE, "%016" PRIx64 "%016" PRIx64 SUFFIX, hash.high64, hash.low64);
}

bool cache_find(const struct cache *cache, const struct file_identity *file, struct tables *ret)
{
	char name[NAME_SIZE];

	if (cache->directory < 0)
		return false;
	name_file(file, name);

	AUTO_CLOSE int fd =
		openat(cache->directory, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);

	if (fd < 0 || !is_ours_alone(fd) || tables_map(fd, ret) < 0)
		return false;
	futimens(fd, NULL); /* the modification time records the last use */
	return true;
}

static int compare_use(const void *left, const void *right)
{
	const struct stored *a = left, *b = right;

	return COMPARE(a->used_nsec, b->used_nsec);
}

/* Removes the least recently used files, half-written ones included, until `room` bytes fit. */
static void make_room(const struct cache *cache, uint64_t room)
{
	CLEANUP(buffer_deinit) struct buffer list = { 0 };
	int fd = openat(cache->directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO_CLOSEDIR DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	uint64_t total = room;

	if (!directory) {
		closep(&fd);
		return;
	}
	for (const struct dirent *entry; (entry = readdir(directory));) {
		size_t length = strlen(entry->d_name);
		struct stat status;

		if (length < DIGITS || length >= NAME_SIZE ||
		    !startswith(entry->d_name + DIGITS, SUFFIX) ||
		    fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
			continue;

		struct stored file = { timespec_nsec(&status.st_mtim),
				       roundup(status.st_size, BLOCK_SIZE), "" };

		memcpy(file.name, entry->d_name, length);
		buffer_append(&list, &file, sizeof(file));
		total += file.size;
	}

	struct stored *files = (void *)list.data;
	size_t count = list.size / sizeof(*files);

	if (count == 0 || total <= cache->size_limit)
		return;
	qsort(files, count, sizeof(*files), compare_use);
	for (size_t i = 0; i < count && total > cache->size_limit; i++)
		if (unlinkat(fd, files[i].name, 0) == 0)
			total -= files[i].size;
}

void cache_store(struct cache *cache, const struct file_identity *file, struct tables *tables)
{
	char name[NAME_SIZE], temporary[2 * NAME_SIZE];
	uint64_t size = roundup(tables->size, BLOCK_SIZE);
	struct tables stored;

	if (cache->directory < 0 || size > cache->size_limit)
		return;
	if (atomic_fetch_sub(&cache->allowance, (int64_t)size) < (int64_t)size) {
		uint64_t allowance =
			MIN(cache->size_limit / ALLOWANCE_SHARE, cache->size_limit - size);

		make_room(cache, size + allowance);
		cache->allowance = allowance;
	}
	name_file(file, name);
	snprintf(temporary, sizeof(temporary), "%s.%d", name, gettid());

	AUTO_CLOSE int fd =
		openat(cache->directory, temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0400);

	/* No fsync(): after a power cut, the checksum turns a torn file into a miss. */
	if (fd < 0 || file_write_all(fd, tables->header, tables->size) < 0 ||
	    renameat(cache->directory, temporary, cache->directory, name) < 0) {
		unlinkat(cache->directory, temporary, 0);
		return;
	}
	if (tables_map(fd, &stored) == 0) {
		tables_deinit(tables);
		*tables = stored;
	}
}
