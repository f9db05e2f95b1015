#include "profile/layout.h"

/* clang-format off */
#define ID(type, field, kind) \
	{ offsetof(struct type, field), sizeof(((struct type *)NULL)->field), kind }
#define NUMBER(type, field) ID(type, field, KIND_NUMBER)
#define CONTEXT(type) \
	ID(type, context.event, KIND_EVENT), ID(type, context.task, KIND_TASK), \
	NUMBER(type, context.cpu), NUMBER(type, context.flags)

#define ENTRY(name, type) \
	{ name, type##_columns, ARRAY_SIZE(type##_columns), sizeof(struct type), sizeof(struct type) }
#define ROW(name, type) \
	{ name, type##_columns, ARRAY_SIZE(type##_columns), offsetof(struct type, count), \
	  sizeof(struct type) }

static const struct column object_columns[] = {
	ID(object, path, KIND_STRING),
	ID(object, build_id, KIND_STRING),
	ID(object, segments, KIND_STRING),
	NUMBER(object, flags),
};

static const struct column frame_columns[] = {
	NUMBER(frame, kind),
	NUMBER(frame, flags),
	ID(frame, object, KIND_OBJECT),
	ID(frame, name, KIND_STRING),
	NUMBER(frame, start),
	NUMBER(frame, address),
	ID(frame, file, KIND_STRING),
	NUMBER(frame, line),
	NUMBER(frame, size),
};

static const struct column stack_columns[] = {
	ID(stack, parent, KIND_STACK),
	ID(stack, frame, KIND_FRAME),
};

static const struct column task_columns[] = {
	NUMBER(task, pid),
	NUMBER(task, tid),
	NUMBER(task, uid),
	ID(task, comm, KIND_STRING),
	ID(task, exe, KIND_STRING),
	ID(task, cgroup, KIND_STRING),
	ID(task, unit, KIND_STRING),
	ID(task, container, KIND_STRING),
	ID(task, pod, KIND_STRING),
	ID(task, pod_namespace, KIND_STRING),
};

static const struct column event_columns[] = {
	ID(event, name, KIND_STRING),
	ID(event, pmu, KIND_STRING),
	NUMBER(event, stream),
	NUMBER(event, unit),
	NUMBER(event, frequency),
	NUMBER(event, period),
	ID(event, branch_counters, KIND_STRING),
};

static const struct column host_columns[] = {
	ID(host, hostname, KIND_STRING),
	ID(host, machine_id, KIND_STRING),
	ID(host, architecture, KIND_STRING),
	ID(host, kernel_release, KIND_STRING),
	ID(host, cpu_model, KIND_STRING),
	NUMBER(host, cpus),
	ID(host, labels, KIND_STRING),
};

static const struct column total_row_columns[] = {
	ID(total_row, event, KIND_EVENT),
	NUMBER(total_row, count),
	NUMBER(total_row, weight),
	NUMBER(total_row, idle_weight),
	NUMBER(total_row, lost),
	NUMBER(total_row, dropped),
	NUMBER(total_row, overflowed),
	NUMBER(total_row, throttled),
	NUMBER(total_row, enabled_usec),
	NUMBER(total_row, running_usec),
	NUMBER(total_row, busy_usec),
	NUMBER(total_row, counted),
	NUMBER(total_row, exact),
	NUMBER(total_row, imprecise),
	NUMBER(total_row, start),
	NUMBER(total_row, length_usec),
};

static const struct column sample_row_columns[] = {
	CONTEXT(sample_row),
	ID(sample_row, stack, KIND_STACK),
	NUMBER(sample_row, end),
	NUMBER(sample_row, count),
	NUMBER(sample_row, weight),
	NUMBER(sample_row, cpu_nsec),
};

static const struct column edge_row_columns[] = {
	CONTEXT(edge_row),
	ID(edge_row, from, KIND_FRAME),
	ID(edge_row, to, KIND_FRAME),
	NUMBER(edge_row, type),
	NUMBER(edge_row, count),
	NUMBER(edge_row, mispredicted),
	NUMBER(edge_row, predicted),
	NUMBER(edge_row, cycles),
	NUMBER(edge_row, timed),
};

static const struct column range_row_columns[] = {
	CONTEXT(range_row),
	ID(range_row, first, KIND_FRAME),
	ID(range_row, last, KIND_FRAME),
	NUMBER(range_row, count),
	NUMBER(range_row, cycles),
	NUMBER(range_row, timed),
	NUMBER(range_row, counters[0]),
	NUMBER(range_row, counters[1]),
	NUMBER(range_row, counters[2]),
	NUMBER(range_row, counters[3]),
	NUMBER(range_row, saturated[0]),
	NUMBER(range_row, saturated[1]),
	NUMBER(range_row, saturated[2]),
	NUMBER(range_row, saturated[3]),
};

static const struct column access_row_columns[] = {
	CONTEXT(access_row),
	ID(access_row, frame, KIND_FRAME),
	ID(access_row, data, KIND_FRAME),
	NUMBER(access_row, space),
	NUMBER(access_row, offset),
	NUMBER(access_row, source.op),
	NUMBER(access_row, source.level),
	NUMBER(access_row, source.hit),
	NUMBER(access_row, source.tlb),
	NUMBER(access_row, source.snoop),
	NUMBER(access_row, source.distance),
	NUMBER(access_row, source.flags),
	NUMBER(access_row, source.width),
	NUMBER(access_row, bucket),
	NUMBER(access_row, count),
	NUMBER(access_row, latency),
};

static const struct column instruction_row_columns[] = {
	CONTEXT(instruction_row),
	ID(instruction_row, frame, KIND_FRAME),
	NUMBER(instruction_row, traits),
	NUMBER(instruction_row, count),
	NUMBER(instruction_row, latency),
};

static const struct column address_row_columns[] = {
	CONTEXT(address_row),
	ID(address_row, frame, KIND_FRAME),
	NUMBER(address_row, count),
	NUMBER(address_row, weight),
	NUMBER(address_row, cpu_nsec),
};
/* clang-format on */

_Static_assert(ARRAY_SIZE(access_row_columns) <= LAYOUT_COLUMNS_MAX, "the widest layout");

const struct layout kind_layouts[N_KINDS] = {
	[KIND_STRING] = { .name = "strings" }, [KIND_OBJECT] = ENTRY("objects", object),
	[KIND_FRAME] = ENTRY("frames", frame), [KIND_STACK] = ENTRY("stacks", stack),
	[KIND_TASK] = ENTRY("tasks", task),    [KIND_EVENT] = ENTRY("events", event),
	[KIND_HOST] = ENTRY("hosts", host),
};

const struct layout table_layouts[N_TABLES] = {
	[TABLE_TOTALS] = ROW("totals", total_row),
	[TABLE_SAMPLES] = ROW("samples", sample_row),
	[TABLE_EDGES] = ROW("edges", edge_row),
	[TABLE_RANGES] = ROW("ranges", range_row),
	[TABLE_ACCESSES] = ROW("accesses", access_row),
	[TABLE_INSTRUCTIONS] = ROW("instructions", instruction_row),
	[TABLE_ADDRESSES] = ROW("addresses", address_row),
};

void layout_translate(const struct layout *layout, const void *record, union any_record *out,
		      translate_fn translate, void *userdata)
{
	memcpy(out, record, layout->size);
	for (size_t i = 0; i < layout->n_columns; i++) {
		const struct column *column = &layout->columns[i];
		uint32_t id = column->kind == KIND_NUMBER ? 0 : column_get(column, record);

		if (id != 0)
			column_set(column, out, translate(userdata, column->kind, id));
	}
}
