#include "fleet/batch.h"

#include <endian.h>

#include "fleet/columns.h"

/* A batch ends with the block that takes it past this, before compression. */
#define BATCH_BYTES (8 * MIB)
/* Where the Date of old servers ends: 2105-01-01. */
#define DAY_MAX 49308

/* For one block. */
struct encoder {
	struct fleet_batch *batch;
	const struct fleet_block *source;
	struct fleet_known *known;
	uint64_t block;
	uint64_t host;
	uint64_t *ids[N_KINDS]; /* by the dictionary's ids; 0 until an entry is first needed */
	struct buffer entry;
	uint32_t *visits; /* for each stack, then each object: the last row whose `objects` it is in
			   */
	uint32_t row;
	struct buffer objects;
	bool failed;
};

/* A row with what it is sorted by. */
struct sorted_row {
	uint64_t event;
	uint64_t task;
	uint64_t ids[2];
	const void *row;
};

void fleet_known_deinit(struct fleet_known *known)
{
	hashmap_deinit(&known->keys);
}

int64_t fleet_period(struct interval time)
{
	int64_t middle = time.start / 2 + time.end / 2;

	return middle < 0 ? -FLEET_PERIOD_USEC : middle - middle % FLEET_PERIOD_USEC;
}

bool fleet_period_fits(int64_t period)
{
	return period >= 0 && period / USEC_PER_DAY < DAY_MAX;
}

void fleet_batch_deinit(struct fleet_batch *batch)
{
	for (enum kind kind = 0; kind < N_KINDS; kind++)
		buffer_deinit(&batch->entries[kind]);
	buffer_deinit(&batch->counts);
	*batch = (struct fleet_batch){ 0 };
}

bool fleet_batch_accepts(const struct fleet_batch *batch, int64_t period)
{
	size_t bytes = batch->counts.size;

	for (enum kind kind = 0; kind < N_KINDS; kind++)
		bytes += batch->entries[kind].size;
	return batch->blocks == 0 || (batch->day == period / USEC_PER_DAY && bytes < BATCH_BYTES);
}

static void encoder_deinit(struct encoder *encoder)
{
	for (enum kind kind = 0; kind < N_KINDS; kind++)
		free(encoder->ids[kind]);
	buffer_deinit(&encoder->entry);
	buffer_deinit(&encoder->objects);
	free(encoder->visits);
}

static void put_number(struct buffer *out, uint64_t value, size_t width)
{
	uint64_t little = htole64(value);

	buffer_append(out, &little, width);
}

static void put_bytes(struct buffer *out, const void *data, size_t size)
{
	buffer_append_uleb(out, size);
	buffer_append(out, data, size);
}

static void put_string(const struct encoder *encoder, struct buffer *out, uint32_t id)
{
	size_t size = 0;
	const void *data = pool_get(&encoder->source->dictionary->strings, id, &size);

	put_bytes(out, data, size);
}

/* An entry that the field refers to must have its id already. */
static void put_field(const struct encoder *encoder, struct buffer *out,
		      const struct fleet_column *column, const void *record)
{
	uint64_t value = column_get(&column->field, record);
	enum kind kind = column->field.kind;

	if (kind == KIND_STRING)
		put_string(encoder, out, value);
	else
		put_number(out, kind == KIND_NUMBER ? value : encoder->ids[kind][value],
			   column->width);
}

/* ---- Entries ---- */

/* Gives the id of the columns in encoder->entry, and adds them to the batch if they are new. */
static uint64_t finish_entry(struct encoder *encoder, enum kind kind)
{
	struct buffer *entry = &encoder->entry, *out = &encoder->batch->entries[kind];
	uint64_t id = fleet_id(entry->data, entry->size), key = id + kind;
	bool added = false;

	encoder->failed |= !hashmap_ensure(&encoder->known->keys, &key, &added);
	if (added) {
		put_number(out, encoder->batch->day, sizeof(uint16_t));
		put_number(out, id, sizeof(id));
		buffer_append(out, entry->data, entry->size);
	}
	encoder->failed |= entry->failed || out->failed;
	entry->size = 0;
	return id;
}

static void put_columns(struct encoder *encoder, enum kind kind, const void *entry)
{
	const struct fleet_table *table = &fleet_entry_tables[kind];

	for (size_t i = 0; i < table->n_columns; i++)
		put_field(encoder, &encoder->entry, &table->columns[i], entry);
}

/* Of an object, a task or an event. */
static uint64_t plain_id(struct encoder *encoder, enum kind kind, uint32_t id)
{
	if (id == 0 || encoder->ids[kind][id] != 0)
		return encoder->ids[kind][id];
	put_columns(encoder, kind, dictionary_get(encoder->source->dictionary, kind, id));
	return encoder->ids[kind][id] = finish_entry(encoder, kind);
}

static uint64_t frame_id(struct encoder *encoder, uint32_t id)
{
	const struct frame *frame = dictionary_frame(encoder->source->dictionary, id);

	if (id == 0 || encoder->ids[KIND_FRAME][id] != 0)
		return encoder->ids[KIND_FRAME][id];
	plain_id(encoder, KIND_OBJECT, frame->object);
	put_columns(encoder, KIND_FUNCTION, frame);

	uint64_t function = finish_entry(encoder, KIND_FUNCTION);

	put_columns(encoder, KIND_FRAME, frame);
	put_number(&encoder->entry, function, sizeof(function));
	return encoder->ids[KIND_FRAME][id] = finish_entry(encoder, KIND_FRAME);
}

static uint64_t stack_id(struct encoder *encoder, uint32_t id)
{
	const struct dictionary *dictionary = encoder->source->dictionary;
	size_t depth = 0;

	if (id == 0 || encoder->ids[KIND_STACK][id] != 0)
		return encoder->ids[KIND_STACK][id];
	for (uint32_t at = id; at != 0; at = dictionary_stack(dictionary, at)->parent, depth++)
		frame_id(encoder, dictionary_stack(dictionary, at)->frame);
	buffer_append_uleb(&encoder->entry, depth);

	uint8_t *frames = buffer_extend(&encoder->entry, depth * sizeof(uint64_t));

	for (uint32_t at = id; frames && at != 0; at = dictionary_stack(dictionary, at)->parent) {
		uint64_t frame =
			htole64(encoder->ids[KIND_FRAME][dictionary_stack(dictionary, at)->frame]);

		memcpy(frames + --depth * sizeof(frame), &frame, sizeof(frame));
	}
	return encoder->ids[KIND_STACK][id] = finish_entry(encoder, KIND_STACK);
}

static uint64_t host_id(struct encoder *encoder, const struct host *host)
{
	const struct fleet_table *table = &fleet_entry_tables[KIND_HOST];
	const char *labels = encoder->source->labels;

	for (size_t i = 0; i < table->n_columns; i++)
		if (table->columns[i].field.offset == offsetof(struct host, labels))
			put_bytes(&encoder->entry, labels, strlen(labels));
		else
			put_field(encoder, &encoder->entry, &table->columns[i], host);
	return finish_entry(encoder, KIND_HOST);
}

/* Labels play no part, so that changing them cannot make a block count twice. */
static uint64_t block_id(struct encoder *encoder, const struct host *host)
{
	const struct fleet_block *source = encoder->source;
	CLEANUP(buffer_deinit) struct buffer out = { 0 };

	buffer_append(&out, &source->run, sizeof(source->run));
	put_number(&out, source->first_window, sizeof(int64_t));
	put_number(&out, source->period, sizeof(int64_t));
	put_string(encoder, &out, host->machine_id);
	put_string(encoder, &out, host->hostname);
	encoder->failed |= out.failed;
	return fleet_id(out.data, out.size);
}

/* ---- Counts ---- */

static struct sorted_row identify_row(struct encoder *encoder, enum table table,
				      const union any_record *row)
{
	const struct fleet_table *columns = &fleet_row_tables[table];
	const struct row_context *context = &row->sample.context;
	struct sorted_row sorted = { .row = row };
	size_t n_ids = 0;

	if (table == TABLE_TOTALS) {
		sorted.event = plain_id(encoder, KIND_EVENT, row->total.event);
		sorted.ids[0] = row->total.start;
		return sorted;
	}
	sorted.event = plain_id(encoder, KIND_EVENT, context->event);
	sorted.task = plain_id(encoder, KIND_TASK, context->task);
	for (size_t i = 0; i < columns->n_columns; i++) {
		const struct column *field = &columns->columns[i].field;

		if (field->kind == KIND_NUMBER)
			continue;

		uint64_t id = field->kind == KIND_STACK ? stack_id(encoder, column_get(field, row))
							: frame_id(encoder, column_get(field, row));

		if (n_ids < ARRAY_SIZE(sorted.ids))
			sorted.ids[n_ids++] = id;
	}
	return sorted;
}

static int compare_owners(const struct sorted_row *a, const struct sorted_row *b)
{
	return COMPARE(a->event, b->event) ?: COMPARE(a->task, b->task);
}

static int compare_rows(const void *left, const void *right)
{
	const struct sorted_row *a = left, *b = right;

	return compare_owners(a, b) ?: COMPARE(a->ids[0], b->ids[0]) ?: COMPARE(a->ids[1], b->ids[1]) ?: COMPARE(a->row, b->row);
}

/* False if the row at hand has been there. */
static bool visit(struct encoder *encoder, size_t index)
{
	bool first = encoder->visits[index] != encoder->row;

	encoder->visits[index] = encoder->row;
	return first;
}

static void note_object(struct encoder *encoder, uint32_t frame)
{
	const struct dictionary *dictionary = encoder->source->dictionary;
	uint32_t object = dictionary_frame(dictionary, frame)->object;

	if (visit(encoder, (size_t)dictionary_count(dictionary, KIND_STACK) + object))
		put_number(&encoder->objects, encoder->ids[KIND_OBJECT][object], sizeof(uint64_t));
}

static void note_objects(struct encoder *encoder, const struct column *field, const void *row)
{
	const struct dictionary *dictionary = encoder->source->dictionary;
	uint32_t id = column_get(field, row);

	if (field->kind == KIND_FRAME)
		note_object(encoder, id);
	for (; field->kind == KIND_STACK && id != 0 && visit(encoder, id);
	     id = dictionary_stack(dictionary, id)->parent)
		note_object(encoder, dictionary_stack(dictionary, id)->frame);
}

static void put_objects(struct encoder *encoder, enum table table, const struct sorted_row *rows,
			size_t count)
{
	const struct fleet_table *columns = &fleet_row_tables[table];
	struct buffer *objects = &encoder->objects;

	encoder->row++;
	objects->size = 0;
	for (size_t i = 0; i < columns->n_columns; i++)
		for (size_t j = 0; j < count && columns->columns[i].field.kind != KIND_NUMBER; j++)
			note_objects(encoder, &columns->columns[i].field, rows[j].row);
	encoder->failed |= objects->failed;
	buffer_append_uleb(&encoder->batch->counts, objects->size / sizeof(uint64_t));
	buffer_append(&encoder->batch->counts, objects->data, objects->size);
}

static uint64_t program_id(const struct encoder *encoder, enum table table,
			   const struct row_context *context)
{
	const struct dictionary *dictionary = encoder->source->dictionary;
	uint32_t task = table == TABLE_TOTALS ? 0 : context->task;
	const char *path = dictionary_string(dictionary, dictionary_task(dictionary, task)->exe);

	return fleet_id(path, strlen(path));
}

/* One row of `counts`, from rows that share their event and task. */
static void put_counts(struct encoder *encoder, unsigned part, enum table table,
		       const struct sorted_row *rows, size_t count)
{
	const struct fleet_block *source = encoder->source;
	struct buffer *out = &encoder->batch->counts;

	put_number(out, encoder->batch->day, sizeof(uint16_t));
	put_number(out, part, sizeof(uint8_t));
	put_number(out, source->period / USEC_PER_SEC, sizeof(uint32_t));
	put_number(out, rows->event, sizeof(uint64_t));
	put_number(out, program_id(encoder, table, rows->row), sizeof(uint64_t));
	put_number(out, rows->task, sizeof(uint64_t));
	put_number(out, encoder->block, sizeof(uint64_t));
	put_number(out, encoder->host, sizeof(uint64_t));
	put_number(out, source->block->start, sizeof(int64_t));
	put_number(out, source->block->end, sizeof(int64_t));
	put_number(out, source->windows, sizeof(uint32_t));
	put_objects(encoder, table, rows, count);
	for (enum table each = 0; each < N_TABLES; each++) {
		const struct fleet_table *columns = &fleet_row_tables[each];
		size_t length = each == table ? count : 0;

		for (size_t i = 0; i < columns->n_columns; i++) {
			buffer_append_uleb(out, length);
			for (size_t j = 0; j < length; j++)
				put_field(encoder, out, &columns->columns[i], rows[j].row);
		}
	}
}

static bool add_part(struct encoder *encoder, unsigned part, const struct block *block,
		     enum table table)
{
	const struct hashmap *map = &block->tables[table];
	AUTO_FREE struct sorted_row *rows = calloc(map->count + 1, sizeof(*rows));

	if (!rows)
		return false;
	for (uint32_t i = 0; i < map->count; i++)
		rows[i] = identify_row(encoder, table, hashmap_at(map, i));
	qsort(rows, map->count, sizeof(*rows), compare_rows);
	for (uint32_t first = 0, end = 0; first < map->count; first = end) {
		while (end < map->count && compare_owners(&rows[first], &rows[end]) == 0)
			end++;
		put_counts(encoder, part, table, rows + first, end - first);
	}
	return true;
}

static bool add_ends(struct encoder *encoder, const struct block *block)
{
	CLEANUP(block_deinit) struct block ends;

	block_init(&ends, BLOCK_ROWS_MAX);
	HASHMAP_FOREACH(const struct sample_row, sample, &block->tables[TABLE_SAMPLES]) {
		struct sample_row row = *sample;

		row.stack = 0;
		if (block_add(&ends, TABLE_SAMPLES, &row) < 0)
			return false;
	}
	return add_part(encoder, PART_ENDS, &ends, TABLE_SAMPLES);
}

/* An address's share, by weight, of the CPU time of its event; 0 if that is unknown. */
static uint64_t time_of_address(const struct block *block, const struct address_row *address)
{
	uint64_t usec = 0, weight = 0;

	HASHMAP_FOREACH(const struct total_row, total, &block->tables[TABLE_TOTALS]) {
		if (total->event != address->context.event || total->idle_weight > total->weight)
			continue;
		usec = add_saturating(usec, total->busy_usec);
		weight = add_saturating(weight, total->weight - total->idle_weight);
	}
	if (weight == 0 || (address->context.flags & ROW_IDLE))
		return 0;

	uint64_t nsec = MIN(usec, UINT64_MAX / NSEC_PER_USEC) * NSEC_PER_USEC;

	return (unsigned __int128)nsec * MIN(address->weight, weight) / weight;
}

static bool add_addresses(struct encoder *encoder, const struct block *block)
{
	CLEANUP(block_deinit) struct block timed;

	block_init(&timed, BLOCK_ROWS_MAX);
	HASHMAP_FOREACH(const struct address_row, address, &block->tables[TABLE_ADDRESSES]) {
		struct address_row *row = hashmap_append(&timed.tables[TABLE_ADDRESSES], 1);

		if (!row)
			return false;
		*row = *address;
		row->cpu_nsec = time_of_address(block, address);
	}
	return add_part(encoder, TABLE_ADDRESSES, &timed, TABLE_ADDRESSES);
}

int fleet_batch_add(struct fleet_batch *batch, const struct fleet_block *block,
		    struct fleet_known *known, struct error *err)
{
	const struct host *host = dictionary_host(block->dictionary, block->block->host);
	CLEANUP(encoder_deinit)
	struct encoder encoder = { .batch = batch, .source = block, .known = known };

	batch->day = block->period / USEC_PER_DAY;
	batch->blocks++;
	if (known->day != batch->day || known->keys.count > FLEET_KNOWN_MAX)
		hashmap_deinit(&known->keys);
	known->day = batch->day;
	for (enum kind kind = KIND_OBJECT; kind < KIND_HOST; kind++) {
		encoder.ids[kind] =
			calloc(dictionary_count(block->dictionary, kind), sizeof(uint64_t));
		if (!encoder.ids[kind])
			return error_oom(err);
	}
	encoder.visits = calloc((size_t)dictionary_count(block->dictionary, KIND_STACK) +
					dictionary_count(block->dictionary, KIND_OBJECT),
				sizeof(*encoder.visits));
	if (!encoder.visits)
		return error_oom(err);
	encoder.host = host_id(&encoder, host);
	encoder.block = block_id(&encoder, host);
	for (enum table table = 0; table < N_TABLES; table++)
		if (table != TABLE_ADDRESSES && !add_part(&encoder, table, block->block, table))
			return error_oom(err);
	if (!add_addresses(&encoder, block->block) || !add_ends(&encoder, block->block) ||
	    encoder.failed || batch->counts.failed)
		return error_oom(err);
	return 0;
}

/* ---- Sending ---- */

static int insert(struct fleet_client *client, struct buffer *into, struct buffer *rows,
		  struct error *err)
{
	buffer_print(into, ")");
	if (into->failed)
		return error_oom(err);

	int r = rows->size > 0 ? fleet_insert(client, buffer_text(into), rows, err) : 0;

	if (r >= 0)
		rows->size = 0;
	into->size = 0;
	return r;
}

int fleet_batch_send(struct fleet_batch *batch, struct fleet_client *client, struct error *err)
{
	CLEANUP(buffer_deinit) struct buffer into = { 0 };
	int r;

	for (enum kind kind = 0; kind < N_KINDS; kind++) {
		buffer_print(&into, "%s (day, id, ", fleet_entry_tables[kind].name);
		fleet_entry_columns(&into, kind);
		r = insert(client, &into, &batch->entries[kind], err);
		if (r < 0)
			return r;
	}
	buffer_print(&into, "counts (day, part, period, event, program, task, block, host,"
			    " start_usec, end_usec, windows, objects");
	for (enum table table = 0; table < N_TABLES; table++) {
		const struct fleet_table *columns = &fleet_row_tables[table];

		for (size_t i = 0; i < columns->n_columns; i++)
			buffer_print(&into, ", `%s.%s`", columns->name, columns->columns[i].name);
	}
	r = insert(client, &into, &batch->counts, err);
	if (r >= 0)
		fleet_batch_deinit(batch);
	return r;
}
