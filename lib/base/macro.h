/* Small helpers that every file wants: array sizes, units and scope-bound cleanup. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))
#define UNUSED __attribute__((unused))
#define LIKELY(condition) __builtin_expect(!!(condition), true)
#define UNLIKELY(condition) __builtin_expect(!!(condition), false)

/* -1, 0 or 1, for qsort. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define CLEANUP(function) __attribute__((cleanup(function)))

/* Defines `destructor`p, for CLEANUP() on a pointer that may be NULL. */
#define DEFINE_CLEANUP(type, destructor)                                                          \
	static inline void destructor##p(type **pointer) /* NOLINT(bugprone-macro-parentheses) */ \
	{                                                                                         \
		if (*pointer)                                                                     \
			destructor(*pointer);                                                     \
	}

/* Hands a value on, so that the variable's cleanup leaves it alone. */
#define TAKE_PTR(pointer)                           \
	({                                          \
		typeof(pointer) taken_ = (pointer); \
		(pointer) = NULL;                   \
		taken_;                             \
	})

#define TAKE_FD(fd)                \
	({                         \
		int taken_ = (fd); \
		(fd) = -1;         \
		taken_;            \
	})

static inline void freep(void *pointer)
{
	free(*(void **)pointer);
}

static inline void closep(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

DEFINE_CLEANUP(FILE, fclose)
DEFINE_CLEANUP(DIR, closedir)

#define AUTO_FREE CLEANUP(freep)
#define AUTO_CLOSE CLEANUP(closep)
#define AUTO_FCLOSE CLEANUP(fclosep)
#define AUTO_CLOSEDIR CLEANUP(closedirp)

/* errno as a result: always negative, which the static analyser cannot tell of -errno. */
static inline int negative_errno(void)
{
	int result = -errno;

	return result < 0 ? result : -EIO;
}

static inline bool streq(const char *a, const char *b)
{
	return strcmp(a, b) == 0;
}

/* What follows the prefix, or NULL if the text does not start with it. */
static inline const char *startswith(const char *text, const char *prefix)
{
	size_t length = strlen(prefix);

	return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* Of the byte order mark with which some editors start a file of UTF-8; 0 without one. */
static inline size_t byte_order_mark_length(const char *text)
{
	return startswith(text, "\xef\xbb\xbf") ? 3 : 0;
}

static inline bool endswith(const char *text, const char *suffix)
{
	size_t length = strlen(text), tail = strlen(suffix);

	return length >= tail && streq(text + length - tail, suffix);
}

static inline uint64_t add_saturating(uint64_t a, uint64_t b)
{
	return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}
