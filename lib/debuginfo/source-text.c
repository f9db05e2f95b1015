#include "debuginfo/source-text.h"

#include "base/array.h"
#include "debuginfo/guarded-open.h"

struct source_text {
	char *bytes;
	uint32_t *starts;
	size_t n_lines;
	size_t capacity;
};

void source_text_free(struct source_text *text)
{
	free(text->bytes);
	free(text->starts);
	free(text);
}

static int open_for_authors(const struct source_request *request, const char *path,
			    struct stat *ret_status)
{
	AUTO_CLOSE int fd = open_regular_for(request->authors[0], path, ret_status);

	for (size_t i = 1; i < request->n_authors && fd >= 0; i++) {
		struct stat status;
		AUTO_CLOSE int again = open_regular_for(request->authors[i], path, &status);

		if (again < 0)
			return again;
		if (status.st_dev != ret_status->st_dev || status.st_ino != ret_status->st_ino)
			return -ESTALE;
	}
	return TAKE_FD(fd);
}

/* A relative path says nothing about the current folder, where another file may have that name. */
static int open_source(const struct source_request *request, char path[PATH_MAX],
		       struct stat *ret_status)
{
	int fd = -ENOENT;

	if (request->symfs &&
	    snprintf(path, PATH_MAX, "%s/%s", request->symfs, request->path) < PATH_MAX)
		fd = open_for_authors(request, path, ret_status);
	if (fd != -ENOENT)
		return fd;
	snprintf(path, PATH_MAX, "%s", request->path);
	return path[0] == '/' ? open_for_authors(request, path, ret_status) : -ENOENT;
}

/* Lines end as they do for a compiler: in LF, CRLF or CR. */
static int split_lines(struct source_text *text, size_t size)
{
	char *bytes = text->bytes;

	for (size_t at = size >= 3 ? byte_order_mark_length(bytes) : 0; at < size; at++) {
		size_t start = at, end;

		for (; at < size && bytes[at] != '\n' && bytes[at] != '\r'; at++)
			if (bytes[at] == '\t' || bytes[at] == '\0')
				bytes[at] = ' ';
		for (end = at; end > start && bytes[end - 1] == ' ';)
			end--;
		at += bytes[at] == '\r' && bytes[at + 1] == '\n';
		bytes[end] = '\0';
		if (!ARRAY_RESERVE(text->starts, text->capacity, text->n_lines + 1))
			return -ENOMEM;
		text->starts[text->n_lines++] = start + strspn(bytes + start, " ");
	}
	return 0;
}

static bool is_later(struct timespec a, struct timespec b)
{
	return (COMPARE(a.tv_sec, b.tv_sec) ?: COMPARE(a.tv_nsec, b.tv_nsec)) > 0;
}

int source_text_read(const struct source_request *request, struct source_text **ret,
		     struct error *err)
{
	CLEANUP(source_text_freep) struct source_text *text = calloc(1, sizeof(*text));
	struct stat status = { 0 };
	char path[PATH_MAX];
	AUTO_CLOSE int fd = open_source(request, path, &status);

	if (fd == -ENOENT)
		return error_set(err, fd, "%.500s is missing; --symfs DIR looks under DIR", path);
	if (fd == -EPERM)
		return error_set(err, fd, "%.500s may not be read by the binary's owner", path);
	if (fd < 0)
		return error_set(err, fd, "%.500s: %s", path, open_failure(fd));
	if ((uint64_t)status.st_size > SOURCE_FILE_SIZE_MAX)
		return error_set(err, -EFBIG, "%.500s is too large", path);
	if (is_later(status.st_mtim, request->built))
		return error_set(err, -ESTALE, "%.500s is newer than the binary", path);

	/* No more than its size, which is 0 for the endless files of /proc. */
	if (!text || !(text->bytes = calloc(status.st_size + 1, 1)))
		return error_oom(err);

	ssize_t size = status.st_size > 0 ? read(fd, text->bytes, status.st_size) : 0;

	if (size < 0)
		return error_set(err, negative_errno(), "%.500s: %m", path);
	if (split_lines(text, size) < 0)
		return error_oom(err);
	*ret = TAKE_PTR(text);
	return 0;
}

const char *source_text_line(const struct source_text *text, uint32_t number)
{
	return number >= 1 && number <= text->n_lines ? text->bytes + text->starts[number - 1]
						      : NULL;
}
