#include "binary/located.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <xxhash.h>

#include "base/clock.h"

/* Packages keep the time at which a file was written. */
#define WRITTEN_AGO_USEC (5 * USEC_PER_MINUTE)
/* A further change must get another time, also where times are whole seconds. */
#define CHANGED_AGO_USEC (2 * USEC_PER_SEC)
#define FINGERPRINT_BYTES 16384

static int64_t timestamp_nsec(struct statx_timestamp time)
{
	return (uint64_t)time.tv_sec * NSEC_PER_SEC + time.tv_nsec;
}

bool located_describe(int fd, int flags, struct located *ret)
{
	struct statx status;

	if (statx(fd, "", AT_EMPTY_PATH | flags, STATX_BASIC_STATS | STATX_MNT_ID, &status) < 0 ||
	    !S_ISREG(status.stx_mode))
		return false;
	*ret = (struct located){
		.fd = fd,
		.links = status.stx_nlink,
		.mount = status.stx_mask & STATX_MNT_ID ? status.stx_mnt_id : 0,
		.identity = { makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino,
			      status.stx_size, timestamp_nsec(status.stx_mtime),
			      timestamp_nsec(status.stx_ctime), 0 },
	};
	return true;
}

int located_reopen(int fd)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

uint64_t located_fingerprint(int fd)
{
	AUTO_CLOSE int opened = located_reopen(fd);
	uint8_t start[FINGERPRINT_BYTES];
	ssize_t size = opened >= 0 ? read(opened, start, sizeof(start)) : 0;

	return size > 0 ? XXH3_64bits(start, size) : 0;
}

static bool has_same_content(const struct located *file, struct located *now)
{
	return located_describe(file->fd, AT_STATX_DONT_SYNC, now) &&
	       now->identity.size == file->identity.size &&
	       now->identity.modified_nsec == file->identity.modified_nsec;
}

bool located_is_unchanged(const struct located *file)
{
	struct located now;

	return has_same_content(file, &now) &&
	       (now.identity.changed_nsec == file->identity.changed_nsec ||
		now.links != file->links);
}

bool located_is_untouched(const struct located *file)
{
	struct located now;

	if (!has_same_content(file, &now))
		return false;
	if (now.identity.changed_nsec == file->identity.changed_nsec)
		return true;
	/* Deletion hides an earlier rewrite that kept the size and the date. */
	return now.links == 0 && file->identity.fingerprint != 0 &&
	       located_fingerprint(file->fd) == file->identity.fingerprint;
}

uint64_t located_host_mount(void)
{
	/* Our own view may be a sandbox. */
	AUTO_CLOSE int root = open("/proc/1/root", O_PATH | O_CLOEXEC);
	struct statfs file_system;
	struct statx status;

	if (root < 0)
		root = open("/", O_PATH | O_CLOEXEC);
	if (root < 0 || fstatfs(root, &file_system) < 0 ||
	    statx(root, "", AT_EMPTY_PATH, STATX_MNT_ID, &status) < 0 ||
	    !(status.stx_mask & STATX_MNT_ID))
		return 0;

	uint32_t type = file_system.f_type;

	return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == F2FS_SUPER_MAGIC
		       ? status.stx_mnt_id
		       : 0;
}

bool located_is_lasting(const struct located *file, uint64_t mount)
{
	int64_t now = wall_usec();

	return mount != 0 && file->mount == mount && file->links > 0 &&
	       file->identity.modified_nsec / NSEC_PER_USEC < now - WRITTEN_AGO_USEC &&
	       file->identity.changed_nsec / NSEC_PER_USEC < now - CHANGED_AGO_USEC;
}
