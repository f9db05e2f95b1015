#include "base/array.h"

#include <stdarg.h>

bool array_reserve(void *array_pointer, size_t *capacity, size_t needed, size_t item_size)
{
	void **array = array_pointer;

	if (*array && needed <= *capacity)
		return true;

	size_t wanted = MAX(MAX(needed, *capacity + *capacity / 2), 8);
	void *grown = reallocarray(*array, wanted, item_size);

	if (!grown)
		return false;
	*array = grown;
	*capacity = wanted;
	return true;
}

void buffer_deinit(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){ 0 };
}

void *buffer_extend(struct buffer *buffer, size_t size)
{
	if (buffer->failed || size > SIZE_MAX - buffer->size ||
	    !ARRAY_RESERVE(buffer->data, buffer->capacity, buffer->size + size)) {
		buffer->failed = true;
		return NULL;
	}
	buffer->size += size;
	return buffer->data + buffer->size - size;
}

void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
	void *room = buffer_extend(buffer, size);

	if (room && size > 0)
		memcpy(room, data, size);
}

void buffer_append_uleb(struct buffer *buffer, uint64_t value)
{
	uint8_t bytes[10];
	size_t size = 0;

	for (; value >= 0x80; value >>= 7)
		bytes[size++] = (value & 0x7f) | 0x80;
	bytes[size++] = value;
	buffer_append(buffer, bytes, size);
}

void buffer_print(struct buffer *buffer, const char *format, ...)
{
	char *text;
	va_list arguments;

	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (length < 0) {
		buffer->failed = true;
		return;
	}
	buffer_append(buffer, text, (size_t)length + 1);
	buffer->size -= !buffer->failed;
	free(text);
}
