#include "record/record.h"

#define WORD sizeof(uint64_t)
#define CACHE_LINE 64
#define PREFETCH_BYTES (2 * KIB)

#define KNOWN_SAMPLE_TYPES (((uint64_t)PERF_SAMPLE_WEIGHT_STRUCT << 1) - 1)
#define KNOWN_READ_FORMATS (((uint64_t)PERF_FORMAT_LOST << 1) - 1)

#define FIELDS_BEFORE_READ                                                              \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
	 PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |  \
	 PERF_SAMPLE_PERIOD)
/* Every field that Linux has added since 3.12 lies behind these. */
#define FIELDS_BEFORE_WEIGHT                                                               \
	(FIELDS_BEFORE_READ | PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW | \
	 PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)

#define SKIPPED_BEFORE_CGROUP \
	(PERF_SAMPLE_TRANSACTION | PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_PHYS_ADDR)
#define SKIPPED_AFTER_CGROUP \
	(PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE | PERF_SAMPLE_AUX)

/* The bytes that those of the one-word `fields` take which the sample type has. */
static unsigned size_of(uint64_t sample_type, uint64_t fields)
{
	return WORD * __builtin_popcountll(sample_type & fields);
}

static void locate_in_sample(struct record_format *format)
{
	const uint64_t before_time = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID;
	const uint64_t before_id = before_time | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
	const size_t header = sizeof(struct perf_event_header);
	uint64_t type = format->sample_type;

	if (type & PERF_SAMPLE_TIME)
		format->sample_time_at = header + size_of(type, before_time);
	if (type & PERF_SAMPLE_IDENTIFIER)
		format->sample_id_at = header;
	else if (type & PERF_SAMPLE_ID)
		format->sample_id_at = header + size_of(type, before_id);
}

static void locate_in_trailer(struct record_format *format)
{
	const uint64_t from_id =
		PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
	uint64_t type = format->sample_type;

	format->trailer_size = size_of(type, PERF_SAMPLE_TID | PERF_SAMPLE_TIME | from_id);
	if (type & PERF_SAMPLE_TIME)
		format->trailer_time_at = size_of(type, PERF_SAMPLE_TIME | from_id);
	if (type & PERF_SAMPLE_IDENTIFIER)
		format->trailer_id_at = WORD;
	else if (type & PERF_SAMPLE_ID)
		format->trailer_id_at = size_of(type, from_id);
}

/* The fields whose place in a sample is known. */
static uint64_t readable_fields(const struct perf_event_attr *attr)
{
	if ((attr->sample_type & PERF_SAMPLE_READ) && (attr->read_format & ~KNOWN_READ_FORMATS))
		return attr->sample_type & FIELDS_BEFORE_READ;
	if (attr->sample_type & ~KNOWN_SAMPLE_TYPES)
		return attr->sample_type & FIELDS_BEFORE_WEIGHT;
	return attr->sample_type;
}

struct record_format record_format_make(const struct perf_event_attr *attr)
{
	struct record_format format = {
		.sample_type = readable_fields(attr),
		.partial = readable_fields(attr) != attr->sample_type,
		.read_format = attr->read_format,
		.branch_sample_type = attr->branch_sample_type,
		.user_regs_mask = attr->sample_regs_user,
		.interrupt_regs_mask = attr->sample_regs_intr,
		.period = attr->freq ? 0 : attr->sample_period,
	};

	locate_in_sample(&format);
	if (attr->sample_id_all)
		locate_in_trailer(&format);
	return format;
}

static uint64_t word_in(const void *record, size_t size, size_t in_sample, size_t in_trailer)
{
	struct cursor cursor = cursor_make(record, size);
	struct cursor header = cursor;

	if (cursor_u32(&header) == PERF_RECORD_SAMPLE) {
		if (in_sample == 0)
			return 0;
		cursor_take(&cursor, in_sample);
	} else {
		if (in_trailer == 0 || size < sizeof(struct perf_event_header) + in_trailer)
			return 0;
		cursor_take(&cursor, size - in_trailer);
	}
	return cursor_u64(&cursor);
}

uint64_t record_time(const struct record_format *format, const void *record, size_t size)
{
	return word_in(record, size, format->sample_time_at, format->trailer_time_at);
}

uint64_t record_id(const struct record_format *format, const void *record, size_t size)
{
	return word_in(record, size, format->sample_id_at, format->trailer_id_at);
}

static struct words take_words(struct cursor *cursor, uint64_t count)
{
	const void *data = cursor_take_array(cursor, count, WORD);

	return (struct words){ .data = data, .count = data ? count : 0 };
}

static uint64_t take_if(struct cursor *cursor, bool present)
{
	return present ? cursor_u64(cursor) : 0;
}

static struct words take_read(struct cursor *cursor, uint64_t read_format)
{
	const uint64_t times = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
	size_t value_size = WORD + size_of(read_format, PERF_FORMAT_ID | PERF_FORMAT_LOST);
	struct cursor start = *cursor;
	uint64_t values = read_format & PERF_FORMAT_GROUP ? cursor_u64(cursor) : 1;

	cursor_take(cursor, size_of(read_format, times));
	cursor_take_array(cursor, values, value_size);
	return take_words(&start, (start.left - cursor->left) / WORD);
}

/* Everything before the branch stack. */
static void decode_head(const struct record_format *format, struct cursor *cursor,
			struct sample *sample)
{
	uint64_t type = format->sample_type;

	sample->id = take_if(cursor, type & PERF_SAMPLE_IDENTIFIER);
	sample->ip = take_if(cursor, type & PERF_SAMPLE_IP);
	if (type & PERF_SAMPLE_TID) {
		sample->pid = cursor_u32(cursor);
		sample->tid = cursor_u32(cursor);
	}
	sample->time = take_if(cursor, type & PERF_SAMPLE_TIME);
	sample->address = take_if(cursor, type & PERF_SAMPLE_ADDR);
	if (type & PERF_SAMPLE_ID)
		sample->id = cursor_u64(cursor);
	take_if(cursor, type & PERF_SAMPLE_STREAM_ID);
	if (type & PERF_SAMPLE_CPU) {
		sample->cpu = cursor_u32(cursor);
		cursor_u32(cursor);
	}
	sample->period = type & PERF_SAMPLE_PERIOD ? cursor_u64(cursor) : MAX(format->period, 1);
	if (type & PERF_SAMPLE_READ)
		sample->read = take_read(cursor, format->read_format);
	if (type & PERF_SAMPLE_CALLCHAIN)
		sample->callchain = take_words(cursor, cursor_u64(cursor));
	if (type & PERF_SAMPLE_RAW)
		sample->raw = cursor_split(cursor, cursor_u32(cursor));
}

static struct words take_regs(struct cursor *cursor, uint64_t abi, uint64_t mask)
{
	return take_words(cursor,
			  abi == PERF_SAMPLE_REGS_ABI_NONE ? 0 : __builtin_popcountll(mask));
}

static struct cursor take_user_stack(struct cursor *cursor)
{
	struct cursor room = cursor_split(cursor, cursor_u64(cursor));
	uint64_t filled = take_if(cursor, room.left > 0);

	if (filled > room.left)
		cursor_fail(cursor);
	return cursor_split(&room, filled);
}

/* Everything after the branch stack. */
static void decode_tail(const struct record_format *format, struct cursor *cursor,
			struct sample *sample)
{
	uint64_t type = format->sample_type;

	if (type & PERF_SAMPLE_REGS_USER) {
		sample->user_abi = cursor_u64(cursor);
		sample->user_regs = take_regs(cursor, sample->user_abi, format->user_regs_mask);
	}
	if (type & PERF_SAMPLE_STACK_USER)
		sample->user_stack = take_user_stack(cursor);
	sample->weight = take_if(cursor, type & PERF_SAMPLE_WEIGHT_TYPE);
	if (type & PERF_SAMPLE_WEIGHT_STRUCT) {
		sample->instruction_weight = sample->weight >> 32;
		sample->weight = (uint32_t)sample->weight;
	}
	sample->data_source = take_if(cursor, type & PERF_SAMPLE_DATA_SRC);
	if (UNLIKELY(type & SKIPPED_BEFORE_CGROUP)) {
		take_if(cursor, type & PERF_SAMPLE_TRANSACTION);
		if (type & PERF_SAMPLE_REGS_INTR)
			take_regs(cursor, cursor_u64(cursor), format->interrupt_regs_mask);
		take_if(cursor, type & PERF_SAMPLE_PHYS_ADDR);
	}
	sample->cgroup = take_if(cursor, type & PERF_SAMPLE_CGROUP);
	if (UNLIKELY(type & SKIPPED_AFTER_CGROUP)) {
		take_if(cursor, type & PERF_SAMPLE_DATA_PAGE_SIZE);
		take_if(cursor, type & PERF_SAMPLE_CODE_PAGE_SIZE);
		if (type & PERF_SAMPLE_AUX)
			cursor_take(cursor, cursor_u64(cursor));
	}
}

/* Decodes from the branch stack on, and returns what is left of the record. */
static struct cursor decode_branches(const struct record_format *format, struct cursor cursor,
				     bool as_declared, struct sample *sample)
{
	bool has_index = format->branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX;
	bool declares_counters = format->branch_sample_type & BRANCH_SAMPLE_COUNTERS;
	uint64_t count = cursor_u64(&cursor);

	if (count > cursor.left)
		cursor_fail(&cursor);
	sample->branch_index = take_if(&cursor, has_index && (as_declared || count > 0));
	sample->branches = take_words(&cursor, 3 * count);
	sample->branch_counters = take_words(&cursor, declares_counters == as_declared ? count : 0);
	decode_tail(format, &cursor, sample);
	return cursor;
}

/*
 * The attr does not settle a branch stack's layout. Where the driver gave no stack, the kernel
 * leaves hw_idx out; it writes counters for a member of a logging group that did not ask for them;
 * and AMD's driver accepts the request and writes none. Only the record's size tells.
 */
static struct cursor decode_fitting_branches(const struct record_format *format,
					     struct cursor cursor, struct sample *sample)
{
	struct cursor rest = decode_branches(format, cursor, true, sample);

	if (!rest.failed && (rest.left == 0 || format->partial))
		return rest;
	rest = decode_branches(format, cursor, false, sample);
	if (!rest.failed && rest.left == 0)
		return rest;
	return decode_branches(format, cursor, true, sample);
}

/* Sets what decoding may leave out. Clearing the whole struct would take longer than decoding. */
static void start_sample(struct sample *sample, uint16_t misc)
{
	sample->misc = misc;
	sample->mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
	sample->exact = misc & PERF_RECORD_MISC_EXACT_IP;
	sample->pid = sample->tid = sample->cpu = ID_UNKNOWN;
	sample->instruction_weight = 0;
	sample->branch_index = sample->user_abi = 0;
	sample->read = sample->callchain = sample->user_regs = (struct words){ 0 };
	sample->branches = sample->branch_counters = (struct words){ 0 };
	sample->raw = sample->user_stack = (struct cursor){ 0 };
}

/* In a ring or a buffer, the next records follow. A prefetch never faults, should there be none. */
static void prefetch_behind(const void *record, size_t size)
{
	uintptr_t first = (uintptr_t)record + MAX(size, PREFETCH_BYTES);

	for (size_t i = 0; i < MIN(size, PREFETCH_BYTES); i += CACHE_LINE)
		__builtin_prefetch(
			(const void *)(first + i)); /* NOLINT(performance-no-int-to-ptr) */
}

/* As one piece of code, in which the cursor stays in registers. */
__attribute__((flatten)) int sample_decode(const struct record_format *format, const void *record,
					   size_t size, struct sample *sample)
{
	struct cursor cursor = cursor_make(record, size);
	struct perf_event_header header;

	prefetch_behind(record, size);
	cursor_read(&cursor, &header, sizeof(header));
	start_sample(sample, header.misc);
	decode_head(format, &cursor, sample);
	if (format->sample_type & PERF_SAMPLE_BRANCH_STACK)
		cursor = decode_fitting_branches(format, cursor, sample);
	else
		decode_tail(format, &cursor, sample);
	return cursor.failed ? -EBADMSG : 0;
}

size_t sample_extent(const struct sample *sample, const void *record, size_t size)
{
	const struct cursor *stack = &sample->user_stack;

	return stack->at ? (size_t)(stack->at - (const uint8_t *)record) + stack->left : size;
}

void sample_move(struct sample *sample, const void *record, const void *copy)
{
	const uint8_t **views[] = {
		&sample->read.data,     &sample->callchain.data,       &sample->raw.at,
		&sample->branches.data, &sample->branch_counters.data, &sample->user_regs.data,
		&sample->user_stack.at,
	};

	for (size_t i = 0; i < ARRAY_SIZE(views); i++)
		if (*views[i])
			*views[i] = (const uint8_t *)copy + (*views[i] - (const uint8_t *)record);
}

struct callchain callchain_split(const struct sample *sample)
{
	struct callchain chain = { 0 };
	struct words *part = NULL;

	/* The kernel starts with a marker, but not every tool that writes captures does. */
	if (sample->mode == PERF_RECORD_MISC_KERNEL)
		part = &chain.kernel;
	else if (sample->mode == PERF_RECORD_MISC_USER)
		part = &chain.user;

	for (size_t i = 0; i < sample->callchain.count; i++) {
		uint64_t word = words_at(sample->callchain, i);

		if (word < (uint64_t)PERF_CONTEXT_MAX) {
			if (part && part->count++ == 0)
				part->data = sample->callchain.data + i * WORD;
		} else if (word == (uint64_t)PERF_CONTEXT_KERNEL && chain.kernel.count == 0) {
			part = &chain.kernel;
		} else if (word == (uint64_t)PERF_CONTEXT_USER && chain.user.count == 0) {
			part = &chain.user;
		} else {
			part = NULL;
		}
	}
	return chain;
}
