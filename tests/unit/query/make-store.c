/*
 * make-store STORE < RUN.json: adds one run to a store. The JSON's keys are the model's field
 * names; tests/e2e/stores.py writes it.
 */
#include <json-c/json.h>
#include <sys/random.h>

#include "store/ledger.h"

static struct dictionary dictionary;

#define JSON_FOREACH(item, object, key)                                                         \
	for (size_t index_ = 0;                                                                 \
	     json_object_object_get(object, key) &&                                             \
	     ((item) = json_object_array_get_idx(json_object_object_get(object, key), index_)); \
	     index_++)

static int64_t number(json_object *object, const char *key)
{
	return json_object_get_int64(json_object_object_get(object, key));
}

static const char *text(json_object *object, const char *key)
{
	return json_object_get_string(json_object_object_get(object, key));
}

static uint32_t string(json_object *object, const char *key)
{
	return dictionary_add_string(&dictionary, text(object, key));
}

static uint32_t add_frame(json_object *json)
{
	struct object object = {
		.path = string(json, "path"),
		.build_id = string(json, "build_id"),
		.flags = number(json, "object_flags"),
	};
	struct frame frame = {
		.address = number(json, "address"),
		.start = number(json, "start"),
		.object = object.path != 0 ? dictionary_add(&dictionary, KIND_OBJECT, &object) : 0,
		.name = string(json, "name"),
		.file = string(json, "file"),
		.line = number(json, "line"),
		.size = number(json, "size"),
		.kind = number(json, "kind"),
		.flags = number(json, "frame_flags"),
	};

	return dictionary_add(&dictionary, KIND_FRAME, &frame);
}

static struct row_context read_context(json_object *json, uint32_t event)
{
	struct task task = {
		.pid = number(json, "pid"),
		.tid = number(json, "tid"),
		.uid = number(json, "uid"),
		.comm = string(json, "comm"),
		.exe = string(json, "exe"),
		.cgroup = string(json, "cgroup"),
		.unit = string(json, "unit"),
		.container = string(json, "container"),
		.pod = string(json, "pod"),
		.pod_namespace = string(json, "namespace"),
	};

	return (struct row_context){ .event = event,
				     .task = dictionary_add(&dictionary, KIND_TASK, &task),
				     .cpu = number(json, "cpu"),
				     .flags = number(json, "flags") };
}

static struct sample_row read_sample(json_object *json, uint32_t event)
{
	struct sample_row row = {
		.context = read_context(json, event),
		.end = number(json, "end"),
		.count = number(json, "count"),
		.weight = number(json, "weight"),
	};
	json_object *frame;

	/* "again" repeats the frames, for a deep recursion. */
	for (int64_t i = number(json, "again"); i >= 0; i--)
		JSON_FOREACH(frame, json, "stack")
			row.stack = dictionary_add_stack(&dictionary, row.stack, add_frame(frame));
	return row;
}

/* Of branches or memory: "values" has the columns after the context, in the layout's order. */
static int add_row(struct block *block, enum table table, json_object *json, uint32_t event)
{
	const struct column *column = table_layouts[table].columns;
	union any_record row;
	json_object *value;

	memset(&row, 0, sizeof(row));
	row.sample.context = read_context(json, event);
	while (column->offset < sizeof(struct row_context))
		column++;
	JSON_FOREACH(value, json, "values") {
		column_set(column, &row,
			   column->kind == KIND_FRAME ? add_frame(value)
						      : json_object_get_uint64(value));
		column++;
	}
	return block_add(block, table, &row);
}

static int add_event(struct block *block, json_object *json)
{
	struct event event = {
		.name = string(json, "name"),
		.frequency = number(json, "frequency"),
		.stream = number(json, "stream"),
		.unit = number(json, "unit"),
	};
	struct total_row total = {
		.event = dictionary_add(&dictionary, KIND_EVENT, &event),
		.lost = number(json, "lost"),
		.throttled = number(json, "throttled"),
		.dropped = number(json, "dropped"),
		.busy_usec = number(json, "busy_usec"),
		.counted = number(json, "counted"),
		.enabled_usec = number(json, "enabled_usec"),
		.running_usec = number(json, "running_usec"),
	};
	json_object *sample;

	JSON_FOREACH(sample, json, "samples") {
		struct sample_row row = read_sample(sample, total.event);

		total.count += row.count;
		total.weight += row.weight;
		total.idle_weight += row.context.flags & ROW_IDLE ? row.weight : 0;
		if (block_add(block, TABLE_SAMPLES, &row) < 0)
			return -ENOSPC;
	}
	for (enum table table = TABLE_EDGES; table <= TABLE_INSTRUCTIONS; table++)
		JSON_FOREACH(sample, json, table_layouts[table].name)
			if (add_row(block, table, sample, total.event) < 0)
				return -ENOSPC;
	return block_add(block, TABLE_TOTALS, &total);
}

static int append_block(struct store_writer *writer, const struct run *run, uint64_t window,
			json_object *json, struct error *err)
{
	struct host host = { .hostname = string(json, "hostname"),
			     .machine_id = string(json, "machine_id"),
			     .labels = string(json, "labels"),
			     .cpus = number(json, "cpus") };
	CLEANUP(block_deinit) struct block block;
	json_object *event;

	block_init(&block, BLOCK_ROWS_MAX);
	block.start = number(json, "start");
	block.end = number(json, "end");
	block.host = dictionary_add(&dictionary, KIND_HOST, &host);
	JSON_FOREACH(event, json, "events")
		if (add_event(&block, event) < 0)
			return error_oom(err);
	return store_append(writer, run, window, &block, &dictionary, err);
}

static int append_run(const char *path, json_object *json, struct error *err)
{
	CLEANUP(store_writer_closep) struct store_writer *writer = NULL;
	struct run run = { .kind = number(json, "kind"), .report = text(json, "report") };
	json_object *block;
	uint64_t window = 0;
	int r = store_writer_open(path, run.kind, &writer, err);

	if (!run_id_parse(text(json, "id") ?: "", &run.id) &&
	    getrandom(&run.id, sizeof(run.id), 0) < 0)
		return error_set(err, -EIO, "No random run id: %m");
	if (r >= 0)
		r = store_begin(writer, err);
	if (r >= 0)
		r = store_put_run(writer, &run, err);
	JSON_FOREACH(block, json, "blocks")
		if (r >= 0)
			r = append_block(writer, &run, window++, block, err);
	return r < 0 ? r : store_commit(writer, err);
}

int main(int argc, char **argv)
{
	struct error err = { "Usage: make-store STORE < RUN.json" };
	json_object *json = argc == 2 ? json_object_from_fd(STDIN_FILENO) : NULL;
	int r;

	dictionary_init(&dictionary);
	r = json ? append_run(argv[1], json, &err) : -EINVAL;
	dictionary_deinit(&dictionary);
	json_object_put(json);
	if (r < 0)
		fprintf(stderr, "%s\n", err.message);
	return r < 0;
}
