/* Messages that follow each other merge, so the profile is packed one entry at a time. */
#include <math.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/text.h"
#include "debuginfo/lines.h"
#include "export/pprof-tables.h"
#include "pprof.pb-c.h"
#include "query/place.h"

#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define VALUES_MAX 3

struct encoder {
	ProtobufCBuffer sink; /* first, so that the encoder can be had from it */
	struct pprof *pprof;
	const struct dictionary *names;
	FILE *file;
	z_stream gzip;
	struct buffer pending;
	struct pool strings;
	bool failed; /* memory ran out */

	/* The values after the count. */
	bool with_seconds;
	bool with_weight;
	uint64_t *ids;
	size_t ids_capacity;
};

static void encoder_deinit(struct encoder *encoder)
{
	deflateEnd(&encoder->gzip);
	buffer_deinit(&encoder->pending);
	pool_deinit(&encoder->strings);
	free(encoder->ids);
}

static void compress_pending(struct encoder *encoder, int flush)
{
	uint8_t packed[16 * KIB];

	encoder->gzip.next_in = encoder->pending.data;
	encoder->gzip.avail_in = encoder->pending.size;
	do {
		encoder->gzip.next_out = packed;
		encoder->gzip.avail_out = sizeof(packed);
		deflate(&encoder->gzip, flush);
		fwrite(packed, 1, sizeof(packed) - encoder->gzip.avail_out, encoder->file);
	} while (encoder->gzip.avail_out == 0);
	encoder->pending.size = 0;
}

static void take_bytes(ProtobufCBuffer *sink, size_t size, const uint8_t *data)
{
	struct encoder *encoder = (struct encoder *)sink;

	buffer_append(&encoder->pending, data, size);
	if (encoder->pending.size >= 64 * KIB)
		compress_pending(encoder, Z_NO_FLUSH);
}

#define MESSAGE(type, name, ...) \
	((Pprof__##type){ PROTOBUF_C_MESSAGE_INIT(&pprof__##name##__descriptor), __VA_ARGS__ })

/* Adds one entry to a repeated field of the profile. */
#define PUT(encoder, field, entry)                                                               \
	pprof__profile__pack_to_buffer(                                                          \
		&MESSAGE(Profile, profile, .n_##field = 1, .field = (typeof(entry)[]){ entry }), \
		&(encoder)->sink)

/* Readers insist on UTF-8, and print names as they are. */
static int64_t add_text(struct encoder *encoder, const char *text)
{
	AUTO_FREE char *escaped = text_escape(text ?: "", TEXT_LINE);
	uint32_t id = escaped ? pool_add(&encoder->strings, escaped, strlen(escaped)) : POOL_NONE;

	encoder->failed |= id == POOL_NONE;
	return id;
}

static int64_t add_string(struct encoder *encoder, uint32_t id)
{
	return add_text(encoder, dictionary_string(encoder->names, id));
}

static int64_t to_value(uint64_t number)
{
	return MIN(number, INT64_MAX);
}

static int64_t to_nanoseconds(double seconds)
{
	return seconds * NSEC_PER_SEC < 0x1p63 ? llround(seconds * NSEC_PER_SEC) : INT64_MAX;
}

static Pprof__ValueType put_type(struct encoder *encoder, const char *name, const char *unit)
{
	Pprof__ValueType type = MESSAGE(ValueType, value_type, .type = add_text(encoder, name),
					.unit = add_text(encoder, unit));

	PUT(encoder, sample_type, &type);
	return type;
}

/* pprof shows the last type unless told otherwise: the weight, by which pmuctl's shares go too. */
static void put_header(struct encoder *encoder, const struct sample_sums *sums)
{
	const struct coverage *coverage = &encoder->pprof->query->coverage;
	const struct event_summary *measure = sums->measure;
	bool is_time = sums->time_unit != 0 || (measure && measure->key.unit == UNIT_NANOSECONDS);
	Pprof__ValueType last = put_type(encoder, "samples", "count");

	encoder->with_weight = measure;
	encoder->with_seconds = measure && !is_time && !isnan(sums->selected.seconds);
	if (is_time || encoder->with_seconds)
		last = put_type(encoder, "cpu", is_time ? sums_weight_unit(sums) : "nanoseconds");
	if (measure && !is_time)
		last = put_type(encoder, dictionary_string(encoder->names, measure->key.name),
				"count");
	pprof__profile__pack_to_buffer(
		&MESSAGE(Profile, profile, .period_type = &last,
			 .period = to_value(sums->selected.weight / MAX(sums->selected.samples, 1)),
			 .time_nanos = MIN(MAX(coverage->since, 0), INT64_MAX / NSEC_PER_USEC) *
				       NSEC_PER_USEC,
			 .duration_nanos =
				 to_nanoseconds((double)coverage->covered / USEC_PER_SEC)),
		&encoder->sink);
}

/* Returns their number. What is unknown has no label. */
static size_t fill_labels(struct encoder *encoder, const struct pprof_sample_key *key,
			  Pprof__Label labels[N_KEYS])
{
	const struct task *task = dictionary_task(encoder->names, key->task);
	size_t count = 0;

	for (enum key name = KEY_COMM; name <= KEY_HOSTNAME; name++) {
		uint32_t text = name == KEY_HOSTNAME ? key->hostname : task_value(task, name);

		if (text != 0)
			labels[count++] =
				MESSAGE(Label, label, .key = add_text(encoder, key_name(name)),
					.str = add_string(encoder, text));
	}
	if (task->pid != ID_UNKNOWN && task->pid != 0)
		labels[count++] = MESSAGE(Label, label, .key = add_text(encoder, key_name(KEY_PID)),
					  .num = task->pid);
	return count;
}

static void put_sample(struct encoder *encoder, const struct pprof_sample *sample)
{
	const struct hashmap *locations = &encoder->pprof->locations;
	Pprof__Label labels[N_KEYS], *pointers[N_KEYS];
	int64_t values[VALUES_MAX] = { to_value(sample->tally.samples) };
	Pprof__Sample message =
		MESSAGE(Sample, sample, .value = values, .n_value = 1, .label = pointers,
			.n_label = fill_labels(encoder, &sample->key, labels));

	for (size_t i = 0; i < message.n_label; i++)
		pointers[i] = &labels[i];
	if (encoder->with_seconds)
		values[message.n_value++] = to_nanoseconds(sample->tally.seconds);
	if (encoder->with_weight)
		values[message.n_value++] = to_value(sample->tally.weight);
	for (uint32_t id = sample->key.stack; id != 0;) {
		const struct stack *stack = dictionary_stack(encoder->names, id);

		if (!ARRAY_RESERVE(encoder->ids, encoder->ids_capacity,
				   message.n_location_id + 1)) {
			encoder->failed = true;
			return;
		}
		encoder->ids[message.n_location_id++] =
			hashmap_index(locations, hashmap_find(locations, &stack->frame)) + 1;
		id = stack->parent;
	}
	message.location_id = encoder->ids;
	PUT(encoder, sample, &message);
}

static void put_mapping(struct encoder *encoder, const struct pprof_mapping *mapping)
{
	const struct object *object = dictionary_object(encoder->names, mapping->key.object);
	uint32_t build_id = object->flags & OBJECT_CONTENT_HASH ? 0 : object->build_id;
	Pprof__Mapping message = MESSAGE(
		Mapping, mapping, .id = hashmap_index(&encoder->pprof->mappings, mapping) + 1,
		.memory_start = mapping->key.start, .memory_limit = mapping->limit,
		.file_offset = mapping->offset, .filename = add_string(encoder, object->path),
		.build_id = add_string(encoder, build_id), .has_functions = true,
		.has_filenames = mapping->has_lines, .has_line_numbers = mapping->has_lines,
		.has_inline_frames = mapping->has_lines);

	PUT(encoder, mapping, &message);
}

static void put_mappings(struct encoder *encoder)
{
	const struct pprof_mapping *busiest = NULL;

	HASHMAP_FOREACH(const struct pprof_mapping, mapping, &encoder->pprof->mappings)
		if (!busiest || mapping->samples > busiest->samples)
			busiest = mapping;
	if (busiest)
		put_mapping(encoder, busiest);
	HASHMAP_FOREACH(const struct pprof_mapping, mapping, &encoder->pprof->mappings)
		if (mapping != busiest)
			put_mapping(encoder, mapping);
}

static void put_location(struct encoder *encoder, const struct pprof_location *location)
{
	const struct pprof_line *known = encoder->pprof->lines + location->first_line;
	Pprof__Line lines[INLINED_CALLS_MAX + 1], *pointers[INLINED_CALLS_MAX + 1];
	Pprof__Location message = MESSAGE(
		Location, location, .id = hashmap_index(&encoder->pprof->locations, location) + 1,
		.mapping_id = location->mapping, .address = location->address,
		.n_line = location->n_lines, .line = pointers);

	for (size_t i = 0; i < location->n_lines; i++) {
		lines[i] = MESSAGE(Line, line, .function_id = known[i].function,
				   .line = known[i].line);
		pointers[i] = &lines[i];
	}
	PUT(encoder, location, &message);
}

static void put_function(struct encoder *encoder, const struct pprof_function *function)
{
	struct place place;

	place_describe(encoder->names, function->key.function, &place);

	/* pprof would strip what looks like parameters from a name that equals its system name. */
	const char *mangled = place.raw && !streq(place.raw, place.label) ? place.raw : NULL;
	Pprof__Function message = MESSAGE(
		Function, function, .id = hashmap_index(&encoder->pprof->functions, function) + 1,
		.name = add_text(encoder, place.label), .system_name = add_text(encoder, mangled),
		.filename = add_string(encoder, function->key.file),
		.start_line = function->key.start_line);

	PUT(encoder, function, &message);
}

static void put_strings(struct encoder *encoder)
{
	for (uint32_t id = 0; id < pool_count(&encoder->strings); id++) {
		ProtobufCBinaryData text;

		text.data = (uint8_t *)pool_get(&encoder->strings, id, &text.len);
		PUT(encoder, string_table, text);
	}
}

int pprof_write(struct pprof *pprof, const struct sample_sums *sums, FILE *file, struct error *err)
{
	CLEANUP(encoder_deinit)
	struct encoder encoder = {
		.sink = { take_bytes },
		.pprof = pprof,
		.names = &pprof->query->names,
		.file = file,
		.strings = pool_make(DICTIONARY_STRING_BYTES_MAX),
	};

	if (deflateInit2(&encoder.gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS,
			 MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
		return error_oom(err);
	put_header(&encoder, sums);
	HASHMAP_FOREACH(const struct pprof_sample, sample, &pprof->samples)
		if (!ferror(file))
			put_sample(&encoder, sample);
	put_mappings(&encoder);
	HASHMAP_FOREACH(const struct pprof_location, location, &pprof->locations)
		put_location(&encoder, location);
	HASHMAP_FOREACH(const struct pprof_function, function, &pprof->functions)
		put_function(&encoder, function);
	put_strings(&encoder);
	if (encoder.failed || encoder.pending.failed)
		return error_oom(err);
	compress_pending(&encoder, Z_FINISH);
	return 0;
}
