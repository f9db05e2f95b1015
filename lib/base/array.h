/* Growing arrays, and a growing byte buffer: the writing side of the cursor. */
#pragma once

#include "base/macro.h"

bool array_reserve(void *array_pointer, size_t *capacity, size_t needed, size_t item_size);

/* Makes room for `needed` items; new room is not cleared. False if memory ran out. */
#define ARRAY_RESERVE(array, capacity, needed) \
	array_reserve(&(array), &(capacity), needed, sizeof(*(array)))

/* Starts zeroed. A failed allocation sticks in `failed`: check once, after the last append. */
struct buffer {
	uint8_t *data;
	size_t size;
	size_t capacity;
	bool failed;
};

void buffer_deinit(struct buffer *buffer);

/* Adds `size` uninitialised bytes and returns them, or NULL. */
void *buffer_extend(struct buffer *buffer, size_t size);
void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_append_uleb(struct buffer *buffer, uint64_t value);

/* Appends text. A NUL follows it, and is not counted in `size`. */
void buffer_print(struct buffer *buffer, const char *format, ...) PRINTF(2, 3);

/* Of a buffer that only buffer_print() has added to; "" after a failure. */
static inline const char *buffer_text(const struct buffer *buffer)
{
	return buffer->data && !buffer->failed ? (const char *)buffer->data : "";
}
