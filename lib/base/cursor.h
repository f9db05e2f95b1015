/*
 * The one way to read binary input. A read past the end yields zero or NULL, empties the cursor
 * and sets `failed`, so a parser reads a whole structure and checks once. Integers are in the
 * host's byte order, at any alignment.
 */
#pragma once

#include "base/macro.h"

struct cursor {
	const uint8_t *at;
	size_t left;
	bool failed; /* then nothing is left */
};

static inline struct cursor cursor_make(const void *data, size_t size)
{
	return (struct cursor){ .at = data, .left = size };
}

static inline void cursor_fail(struct cursor *cursor)
{
	cursor->failed = true;
	cursor->left = 0;
}

/* Consumes `size` bytes and returns where they are, or NULL. */
static inline const void *cursor_take(struct cursor *cursor, uint64_t size)
{
	const uint8_t *start = cursor->at;

	if (UNLIKELY(size > cursor->left || (size == 0 && cursor->failed))) {
		cursor_fail(cursor);
		return NULL;
	}
	if (size > 0) {
		cursor->at += size;
		cursor->left -= size;
	}
	return start;
}

static inline const void *cursor_take_array(struct cursor *cursor, uint64_t count, size_t item_size)
{
	uint64_t size;

	if (__builtin_mul_overflow(count, item_size, &size))
		size = UINT64_MAX;
	return cursor_take(cursor, size);
}

/* Consumes `size` bytes as a cursor of their own; both fail if there are too few. */
static inline struct cursor cursor_split(struct cursor *cursor, uint64_t size)
{
	const void *start = cursor_take(cursor, size);

	return (struct cursor){ start, cursor->failed ? 0 : size, cursor->failed };
}

/* Copies `size` bytes out, or zeroes on failure. */
static inline void cursor_read(struct cursor *cursor, void *out, size_t size)
{
	if (UNLIKELY(size > cursor->left)) {
		cursor_fail(cursor);
		memset(out, 0, size);
	} else if (size > 0) {
		memcpy(out, cursor_take(cursor, size), size);
	}
}

#define DEFINE_CURSOR_INTEGER(bits)                                        \
	static inline uint##bits##_t cursor_u##bits(struct cursor *cursor) \
	{                                                                  \
		uint##bits##_t value;                                      \
		cursor_read(cursor, &value, sizeof(value));                \
		return value;                                              \
	}

DEFINE_CURSOR_INTEGER(8)
DEFINE_CURSOR_INTEGER(16)
DEFINE_CURSOR_INTEGER(32)
DEFINE_CURSOR_INTEGER(64)

uint64_t cursor_uleb(struct cursor *cursor);
int64_t cursor_sleb(struct cursor *cursor);

/* Consumes a string and its NUL. Fails, yielding "", if the input ends first. */
const char *cursor_string(struct cursor *cursor);
