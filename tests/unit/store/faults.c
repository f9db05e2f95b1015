#include "faults.h"

#include <sqlite3.h>

#include "base/array.h"
#include "base/file.h"
#include "fixture.h"

#define SECTOR_SIZE 512

struct faults faults;

/* Part of a write that lies in one sector, or with a size of 0 a truncation. */
struct change {
	size_t offset;
	size_t size;
	uint8_t bytes[SECTOR_SIZE];
};

static struct disk_file {
	const char *suffix;
	struct buffer synced;
	struct buffer changes; /* since then */
} disk[] = { { .suffix = "" }, { .suffix = "-wal" } };

/* Follows the real file in memory, whose methods are the real ones but for three. */
struct tail {
	sqlite3_io_methods methods;
	const sqlite3_io_methods *real;
	struct disk_file *disk; /* NULL for other stores */
};

static sqlite3_vfs vfs, *real_vfs;

static const struct tail *tail_of(const sqlite3_file *file)
{
	return (const struct tail *)((const char *)file + real_vfs->szOsFile);
}

static void apply(struct buffer *image, const struct change *change)
{
	size_t end = change->offset + change->size;

	if (end > image->size) {
		size_t more = end - image->size;
		void *room = buffer_extend(image, more);

		REQUIRE(room);
		memset(room, 0, more);
	}
	if (change->size == 0)
		image->size = end;
	else
		memcpy(image->data + change->offset, change->bytes, change->size);
}

static void apply_changes(const struct disk_file *file, unsigned percent, uint64_t *seed,
			  struct buffer *image)
{
	for (size_t at = 0; at < file->changes.size; at += sizeof(struct change)) {
		struct change change;

		memcpy(&change, file->changes.data + at, sizeof(change));
		if (random_next(seed) % 100 < percent)
			apply(image, &change);
	}
}

/* The result that this operation is to have. */
static int count_operation(const struct tail *tail)
{
	if (!tail->disk)
		return SQLITE_OK;
	if (faults.before)
		faults.before();
	if (++faults.operations < faults.first || faults.operations > faults.last)
		return SQLITE_OK;
	faults.failures++;
	return faults.result;
}

static int write_file(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset)
{
	const struct tail *tail = tail_of(file);
	int result = count_operation(tail);
	size_t stored = result == SQLITE_OK ? size : size / 2;

	for (size_t done = 0; tail->disk && done < stored;) {
		struct change change = { .offset = offset + done };

		change.size = MIN(stored - done, SECTOR_SIZE - change.offset % SECTOR_SIZE);
		memcpy(change.bytes, (const char *)data + done, change.size);
		buffer_append(&tail->disk->changes, &change, sizeof(change));
		done += change.size;
	}
	return tail->real->xWrite(file, data, stored, offset) ?: result;
}

static int read_file(sqlite3_file *file, void *data, int size, sqlite3_int64 offset)
{
	const struct tail *tail = tail_of(file);

	if (tail->disk != &disk[0] || faults.bad_sector == 0 || faults.bad_sector < offset ||
	    faults.bad_sector >= offset + size)
		return tail->real->xRead(file, data, size, offset);
	faults.failures++;
	/* What SQLite's own VFS makes of EIO. */
	return SQLITE_IOERR_CORRUPTFS;
}

static int truncate_file(sqlite3_file *file, sqlite3_int64 size)
{
	const struct tail *tail = tail_of(file);

	if (count_operation(tail) != SQLITE_OK)
		return SQLITE_IOERR_TRUNCATE;
	if (tail->disk)
		buffer_append(&tail->disk->changes, &(struct change){ .offset = size },
			      sizeof(struct change));
	return tail->real->xTruncate(file, size);
}

static int sync_file(sqlite3_file *file, UNUSED int flags)
{
	const struct tail *tail = tail_of(file);
	uint64_t seed = 0;

	if (count_operation(tail) != SQLITE_OK)
		return SQLITE_IOERR_FSYNC;
	if (tail->disk) {
		apply_changes(tail->disk, 100, &seed, &tail->disk->synced);
		tail->disk->changes.size = 0;
	}
	return SQLITE_OK;
}

static struct database_name {
	char text[64];
} name_of(const char *path, const char *suffix)
{
	struct database_name name;

	snprintf(name.text, sizeof(name.text), "%s%s", path, suffix);
	return name;
}

static int open_file(UNUSED sqlite3_vfs *unused, const char *path, sqlite3_file *file, int flags,
		     int *ret_flags)
{
	struct tail *tail = (struct tail *)((char *)file + real_vfs->szOsFile);
	int result = real_vfs->xOpen(real_vfs, path, file, flags, ret_flags);

	if (result != SQLITE_OK)
		return result;
	*tail = (struct tail){ .methods = *file->pMethods, .real = file->pMethods };
	tail->methods.xRead = read_file;
	tail->methods.xWrite = write_file;
	tail->methods.xTruncate = truncate_file;
	tail->methods.xSync = sync_file;
	for (size_t i = 0; path && i < ARRAY_SIZE(disk); i++)
		if (endswith(path, name_of("/" STORE, disk[i].suffix).text))
			tail->disk = &disk[i];
	file->pMethods = &tail->methods;
	return SQLITE_OK;
}

static bool load(const char *suffix, struct buffer *image)
{
	AUTO_FREE char *data = NULL;
	size_t size = 0;

	if (file_read(AT_FDCWD, name_of(STORE, suffix).text, GIB, &data, &size) < 0)
		return false;
	buffer_append(image, data, size);
	return true;
}

void faults_start(void)
{
	faults_stop();
	real_vfs = sqlite3_vfs_find(NULL);
	vfs = *real_vfs;
	vfs.zName = "faults";
	vfs.szOsFile += sizeof(struct tail);
	vfs.xOpen = open_file;
	assert_int_equal(sqlite3_vfs_register(&vfs, true), SQLITE_OK);
	for (size_t i = 0; i < ARRAY_SIZE(disk); i++)
		load(disk[i].suffix, &disk[i].synced);
}

void faults_stop(void)
{
	if (real_vfs) {
		sqlite3_vfs_unregister(&vfs);
		sqlite3_vfs_register(real_vfs, true);
	}
	for (size_t i = 0; i < ARRAY_SIZE(disk); i++) {
		buffer_deinit(&disk[i].synced);
		buffer_deinit(&disk[i].changes);
	}
	faults = (struct faults){ 0 };
}

/* A new file each time, since ext4 flushes one that is truncated and written again. */
static void save(const char *path, const char *suffix, const struct buffer *image)
{
	struct database_name name = name_of(path, suffix);

	unlink(name.text);
	if (!image)
		return;

	AUTO_CLOSE int fd = open(name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);

	assert_int_equal(file_write_all(fd, image->data, image->size), 0);
}

/* Reading the files drops this process's locks on them, which no other process would see. */
void faults_copy_killed(const char *path)
{
	static const char *const suffixes[] = { "", "-wal", "-shm" };

	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
		CLEANUP(buffer_deinit) struct buffer image = { 0 };

		save(path, suffixes[i], load(suffixes[i], &image) ? &image : NULL);
	}
}

void faults_copy_powerless(const char *path, unsigned percent, uint64_t seed)
{
	for (size_t i = 0; i < ARRAY_SIZE(disk); i++) {
		CLEANUP(buffer_deinit) struct buffer image = { 0 };

		buffer_append(&image, disk[i].synced.data, disk[i].synced.size);
		apply_changes(&disk[i], percent, &seed, &image);
		save(path, disk[i].suffix, &image);
	}
	save(path, "-shm", seed % 2 ? &(struct buffer){ 0 } : NULL);
}
