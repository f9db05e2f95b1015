#include "fleet/columns.h"

#include <xxhash.h>

/* clang-format off */
#define WIDTH(type, field) sizeof(((struct type *)NULL)->field)
#define COLUMN(name, type, field, kind, width) \
	{ name, { offsetof(struct type, field), WIDTH(type, field), kind }, width }
#define ID(name, type, field, kind) COLUMN(name, type, field, kind, sizeof(uint64_t))
#define TEXT(name, type, field) COLUMN(name, type, field, KIND_STRING, 0)
#define SIZED(name, type, field, width) COLUMN(name, type, field, KIND_NUMBER, width)
#define NAMED(name, type, field) SIZED(name, type, field, WIDTH(type, field))
#define NUMBER(type, field) NAMED(#field, type, field)
#define FLAGS(type) SIZED("flags", type, context.flags, 1)
#define TABLE(name) { #name, name, ARRAY_SIZE(name) }

static const struct fleet_column objects[] = {
	TEXT("path", object, path),
	TEXT("build_id", object, build_id),
	TEXT("segments", object, segments),
	NUMBER(object, flags),
};

static const struct fleet_column functions[] = {
	SIZED("kind", frame, kind, 4),
	ID("object", frame, object, KIND_OBJECT),
	TEXT("name", frame, name),
	NUMBER(frame, start),
	TEXT("file", frame, file),
	NUMBER(frame, size),
};

static const struct fleet_column frames[] = {
	SIZED("flags", frame, flags, 4),
	NUMBER(frame, address),
	NUMBER(frame, line),
};

static const struct fleet_column tasks[] = {
	NUMBER(task, uid),
	TEXT("comm", task, comm),
	TEXT("exe", task, exe),
	TEXT("cgroup", task, cgroup),
	TEXT("unit", task, unit),
	TEXT("container", task, container),
	TEXT("pod", task, pod),
	TEXT("namespace", task, pod_namespace),
};

static const struct fleet_column events[] = {
	TEXT("name", event, name),
	TEXT("pmu", event, pmu),
	NUMBER(event, stream),
	NUMBER(event, unit),
	NUMBER(event, frequency),
	NUMBER(event, period),
	TEXT("branch_counters", event, branch_counters),
};

static const struct fleet_column hosts[] = {
	TEXT("hostname", host, hostname),
	TEXT("machine_id", host, machine_id),
	TEXT("architecture", host, architecture),
	TEXT("kernel", host, kernel_release),
	TEXT("cpu_model", host, cpu_model),
	NUMBER(host, cpus),
	TEXT("labels", host, labels),
};

static const struct fleet_column totals[] = {
	NUMBER(total_row, start),
	NUMBER(total_row, count),
	NUMBER(total_row, weight),
	NUMBER(total_row, idle_weight),
	NUMBER(total_row, lost),
	NUMBER(total_row, dropped),
	NUMBER(total_row, overflowed),
	NUMBER(total_row, throttled),
	NUMBER(total_row, enabled_usec),
	NUMBER(total_row, running_usec),
	NUMBER(total_row, length_usec),
	NUMBER(total_row, busy_usec),
	NUMBER(total_row, counted),
	NUMBER(total_row, exact),
	NUMBER(total_row, imprecise),
};

static const struct fleet_column samples[] = {
	FLAGS(sample_row),
	ID("stack", sample_row, stack, KIND_STACK),
	SIZED("ending", sample_row, end, 1),
	NUMBER(sample_row, count),
	NUMBER(sample_row, weight),
	NUMBER(sample_row, cpu_nsec),
};

static const struct fleet_column edges[] = {
	FLAGS(edge_row),
	ID("source", edge_row, from, KIND_FRAME),
	ID("target", edge_row, to, KIND_FRAME),
	SIZED("type", edge_row, type, 1),
	NUMBER(edge_row, count),
	NUMBER(edge_row, mispredicted),
	NUMBER(edge_row, predicted),
	NUMBER(edge_row, cycles),
	NUMBER(edge_row, timed),
};

static const struct fleet_column ranges[] = {
	FLAGS(range_row),
	ID("first", range_row, first, KIND_FRAME),
	ID("last", range_row, last, KIND_FRAME),
	NUMBER(range_row, count),
	NUMBER(range_row, cycles),
	NUMBER(range_row, timed),
	NAMED("counter0", range_row, counters[0]),
	NAMED("counter1", range_row, counters[1]),
	NAMED("counter2", range_row, counters[2]),
	NAMED("counter3", range_row, counters[3]),
	NAMED("saturated0", range_row, saturated[0]),
	NAMED("saturated1", range_row, saturated[1]),
	NAMED("saturated2", range_row, saturated[2]),
	NAMED("saturated3", range_row, saturated[3]),
};

static const struct fleet_column accesses[] = {
	FLAGS(access_row),
	ID("frame", access_row, frame, KIND_FRAME),
	ID("data", access_row, data, KIND_FRAME),
	NAMED("op", access_row, source.op),
	NAMED("level", access_row, source.level),
	NAMED("hit", access_row, source.hit),
	NAMED("tlb", access_row, source.tlb),
	NAMED("snoop", access_row, source.snoop),
	NAMED("distance", access_row, source.distance),
	NAMED("traits", access_row, source.flags),
	NAMED("width", access_row, source.width),
	NUMBER(access_row, bucket),
	NUMBER(access_row, count),
	NUMBER(access_row, latency),
};

static const struct fleet_column instructions[] = {
	FLAGS(instruction_row),
	ID("frame", instruction_row, frame, KIND_FRAME),
	NUMBER(instruction_row, traits),
	NUMBER(instruction_row, count),
	NUMBER(instruction_row, latency),
};

static const struct fleet_column addresses[] = {
	FLAGS(address_row),
	ID("frame", address_row, frame, KIND_FRAME),
	NUMBER(address_row, count),
	NUMBER(address_row, weight),
	NUMBER(address_row, cpu_nsec),
};

const struct fleet_table fleet_entry_tables[N_KINDS] = {
	[KIND_FUNCTION] = TABLE(functions),
	[KIND_OBJECT] = TABLE(objects),
	[KIND_FRAME] = TABLE(frames),
	[KIND_STACK] = { .name = "stacks" },
	[KIND_TASK] = TABLE(tasks),
	[KIND_EVENT] = TABLE(events),
	[KIND_HOST] = TABLE(hosts),
};

const struct fleet_table fleet_row_tables[N_TABLES] = {
	[TABLE_TOTALS] = TABLE(totals),
	[TABLE_SAMPLES] = TABLE(samples),
	[TABLE_EDGES] = TABLE(edges),
	[TABLE_RANGES] = TABLE(ranges),
	[TABLE_ACCESSES] = TABLE(accesses),
	[TABLE_INSTRUCTIONS] = TABLE(instructions),
	[TABLE_ADDRESSES] = TABLE(addresses),
};
/* clang-format on */

void fleet_entry_columns(struct buffer *sql, enum kind kind)
{
	const struct fleet_table *table = &fleet_entry_tables[kind];

	for (size_t i = 0; i < table->n_columns; i++)
		buffer_print(sql, "%s%s", i > 0 ? ", " : "", table->columns[i].name);
	if (kind == KIND_FRAME)
		buffer_print(sql, ", func");
	if (kind == KIND_STACK)
		buffer_print(sql, "frames");
}

uint64_t fleet_id(const void *columns, size_t size)
{
	return XXH3_64bits(columns, size) ?: 1;
}
