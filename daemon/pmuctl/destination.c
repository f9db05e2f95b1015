#include "destination.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "output.h"

static char *join(const char *path, const char *suffix)
{
	char *joined = must(malloc(strlen(path) + strlen(suffix) + 1));

	stpcpy(stpcpy(joined, path), suffix);
	return joined;
}

static int fail(const struct destination *destination, struct error *err)
{
	return error_set(err, negative_errno(), "Cannot write to %s: %m", destination->name);
}

static bool is_part_of_store(const struct stat *file, const char *store)
{
	static const char *const suffixes[] = { "", "-wal", "-shm" };
	AUTO_FREE char *real = realpath(store, NULL);

	for (size_t i = 0; real && i < ARRAY_SIZE(suffixes); i++) {
		AUTO_FREE char *path = join(real, suffixes[i]);
		struct stat part;

		if (stat(path, &part) == 0 && part.st_dev == file->st_dev &&
		    part.st_ino == file->st_ino)
			return true;
	}
	return false;
}

int destination_spare_store(const char *path, const char *store, struct error *err)
{
	struct stat existing;

	if (path && stat(path, &existing) == 0 && is_part_of_store(&existing, store))
		return error_set(err, -EINVAL, "%s is the store itself; name another file", path);
	return 0;
}

static mode_t default_mode(void)
{
	mode_t mask = umask(0);

	umask(mask);
	return 0666 & ~mask;
}

/* `existing` is NULL for a new file. */
static int open_replacement(struct destination *destination, const char *path,
			    const struct stat *existing)
{
	AUTO_FREE char *temporary = NULL;
	AUTO_CLOSE int fd = -1;

	destination->target = existing ? realpath(path, NULL) : strdup(path);
	if (!destination->target || (existing && access(path, W_OK) < 0))
		return -1;
	temporary = join(destination->target, ".XXXXXX");
	fd = mkostemp(temporary, O_CLOEXEC);
	if (fd < 0)
		return -1;
	destination->temporary = TAKE_PTR(temporary);
	if (fchmod(fd, existing ? existing->st_mode & 0777 : default_mode()) < 0)
		return -1;
	return TAKE_FD(fd);
}

int destination_open(struct destination *destination, const char *path, const char *store,
		     struct error *err)
{
	AUTO_CLOSE int fd = -1;
	struct stat existing;
	bool exists = path && stat(path, &existing) == 0;
	int r = destination_spare_store(path, store, err);

	destination->name = path ?: "standard output";
	if (r < 0)
		return r;
	if (!path)
		fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	else if (exists && !S_ISREG(existing.st_mode))
		fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
	else
		fd = open_replacement(destination, path, exists ? &existing : NULL);
	if (fd < 0)
		return fail(destination, err);
	destination->file = fdopen(fd, "w");
	if (!destination->file) {
		/* That is how it says that the descriptor is not open for writing. */
		errno = errno == EINVAL ? EBADF : errno;
		return fail(destination, err);
	}
	(void)TAKE_FD(fd);
	return 0;
}

int destination_commit(struct destination *destination, struct error *err)
{
	FILE *file = destination->file;

	if (fflush(file) != 0 || ferror(file))
		return fail(destination, err);
	if (!destination->temporary)
		return 0;
	if (fsync(fileno(file)) < 0 || rename(destination->temporary, destination->target) < 0)
		return fail(destination, err);
	free(TAKE_PTR(destination->temporary));
	return 0;
}

void destination_deinit(struct destination *destination)
{
	fclosep(&destination->file);
	if (destination->temporary)
		unlink(destination->temporary);
	free(destination->temporary);
	free(destination->target);
}
