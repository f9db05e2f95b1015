#include "event/ring.h"

#include "profile/model.h"

/*
 * The kernel aligns records to eight bytes, so no header or u64 field straddles the end of the
 * ring, and a step can be found and dated without copying anything.
 */
#define WORD sizeof(uint64_t)

struct ring_scratch {
	struct stack_assembler assembler;
	uint64_t record[(UINT16_MAX + 1) / WORD];
};

int ring_scratch_new(struct ring_scratch **ret)
{
	/* Pages that no stack or wrapped record reaches are never touched, and cost nothing. */
	AUTO_FREE struct ring_scratch *scratch = malloc(sizeof(*scratch));

	if (!scratch || stack_assembler_init(&scratch->assembler, STACK_COPY_MAX) < 0)
		return -ENOMEM;
	*ret = TAKE_PTR(scratch);
	return 0;
}

void ring_scratch_free(struct ring_scratch *scratch)
{
	stack_assembler_deinit(&scratch->assembler);
	free(scratch);
}

void ring_attach(struct ring *ring, void *mapping, size_t size)
{
	ring->control = mapping;
	ring->data = (const uint8_t *)mapping + getpagesize();
	ring->size = size;
	ring->head = ring->tail = ring->record = ring->control->data_tail;
}

void ring_snapshot(struct ring *ring)
{
	ring->head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

void ring_publish(struct ring *ring)
{
	__atomic_store_n(&ring->control->data_tail, ring->tail, __ATOMIC_RELEASE);
}

void ring_skip(struct ring *ring)
{
	ring_snapshot(ring);
	ring->tail = ring->record = ring->head;
	ring_publish(ring);
}

static const void *address_of(const struct ring *ring, uint64_t position)
{
	return ring->data + (position & (ring->size - 1));
}

/* Word `index` of the record at `position`, whose header is word 0; zero if it has none. */
static uint64_t record_word(const struct ring *ring, uint64_t position, size_t index)
{
	const struct perf_event_header *header = address_of(ring, position);

	if (index >= header->size / WORD)
		return 0;
	return *(const uint64_t *)address_of(ring, position + index * WORD);
}

static inline const struct perf_event_header *contiguous(const struct ring *ring, uint64_t position,
							 struct ring_scratch *scratch)
{
	const struct perf_event_header *header = address_of(ring, position);
	size_t before_end = ring->size - (position & (ring->size - 1));

	if (header->size <= before_end)
		return header;
	memcpy(scratch->record, header, before_end);
	memcpy((uint8_t *)scratch->record + before_end, ring->data, header->size - before_end);
	return (const struct perf_event_header *)scratch->record;
}

/* Every sample starts [IDENTIFIER,] IP, TID, TIME; every side-band record ends with TIME. */
static size_t ip_index(const struct ring *ring)
{
	return ring->attr->sample_type & PERF_SAMPLE_IDENTIFIER ? 2 : 1;
}

static uint64_t record_time(const struct ring *ring, const struct perf_event_header *header)
{
	if (ring->event == RING_SIDE_BAND)
		return record_word(ring, ring->record, header->size / WORD - 1);
	if (header->type == PERF_RECORD_SAMPLE)
		return record_word(ring, ring->record, ip_index(ring) + 2);
	return 0;
}

bool ring_peek(struct ring *ring, uint64_t *ret_time)
{
	while (ring->record != ring->head) {
		const struct perf_event_header *header = address_of(ring, ring->record);

		/* No kernel writes this. There is no next record to find, so start afresh. */
		if (header->size == 0 || header->size % WORD != 0 ||
		    header->size > MIN(ring->head - ring->record, ring->size)) {
			ring->tail = ring->record = ring->head;
			ring->after_loss = true;
			ring->lost++;
			break;
		}
		if (header->type != PERF_RECORD_SAMPLE || ring->chunk_id == 0 ||
		    record_word(ring, ring->record, 1) != ring->chunk_id) {
			*ret_time = record_time(ring, header);
			return true;
		}
		ring->record += header->size;
	}
	return false;
}

static __attribute__((noinline)) struct stack_copy assemble_stack(const struct ring *ring,
								  struct ring_scratch *scratch)
{
	const struct perf_event_header *sample = address_of(ring, ring->record);
	unsigned mode = sample->misc & PERF_RECORD_MISC_CPUMODE_MASK;
	bool guest = mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
	uint64_t ip = record_word(ring, ring->record, ip_index(ring));

	stack_assembler_reset(&scratch->assembler, ring->after_loss);
	for (uint64_t position = ring->tail; position != ring->record;) {
		const struct perf_event_header *chunk = contiguous(ring, position, scratch);
		struct cursor cursor = cursor_make(chunk, chunk->size);
		uint32_t raw_size;

		cursor_take(&cursor, sizeof(*chunk) + sizeof(ring->chunk_id));
		raw_size = cursor_u32(&cursor);
		stack_assembler_add(&scratch->assembler, cursor_split(&cursor, raw_size));
		position += chunk->size;
	}
	return stack_assembler_finish(&scratch->assembler, guest ? NULL : &ip);
}

void ring_take(struct ring *ring, struct ring_scratch *scratch, struct ring_entry *ret)
{
	const struct perf_event_header *header = address_of(ring, ring->record);

	ret->has_stack = header->type == PERF_RECORD_SAMPLE && ring->chunk_id != 0;
	if (ret->has_stack)
		ret->stack = assemble_stack(ring, scratch);
	if (header->type == PERF_RECORD_SAMPLE)
		ring->samples++;
	else if (header->type == PERF_RECORD_LOST)
		ring->lost += record_word(ring, ring->record, 2);
	ring->after_loss = header->type == PERF_RECORD_LOST;
	ret->record = contiguous(ring, ring->record, scratch);
	ring->record += header->size;
	ring->tail = ring->record;
}
