/* The attrs: what each kind of event records. */
#include <time.h>

#include "event/set.h"

#define AMD_CYCLES 0x76
#define AMD_RETIRED_OPS 0xc1
#define INTEL_CYCLES 0x3c
#define ARM_CYCLES 0x11

/* A guess at how many of a busy CPU's ops or fetches a second pass an IBS filter. */
#define IBS_FILTERED_PER_SECOND 3000000
/* Steering may go to a sixteenth of this, and IBS refuses a period below 144. */
#define STEERED_PERIOD_MIN 4096

/* A record's size is a u16, and must also hold the kernel's chain and the registers. */
#define SAMPLE_STACK_MAX (62 * KIB)

static bool is_generic_cycles(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_HARDWARE && attr->config == PERF_COUNT_HW_CPU_CYCLES;
}

static bool is_clock(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CPU_CLOCK ||
						    attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

static bool is_raw(const struct encoding *encoding, uint64_t config)
{
	return encoding->pmu && encoding->pmu->core && encoding->attr.type == encoding->pmu->type &&
	       encoding->attr.config == config;
}

/* The PMU that takes the samples: the kernel hands AMD's precise events over to IBS. */
static const struct pmu *serving_pmu(const struct machine *machine, const struct encoding *encoding)
{
	const struct pmu *ibs = machine_find_pmu(machine, "ibs_op");

	if (ibs && encoding->attr.precise_ip > 0 &&
	    (is_generic_cycles(&encoding->attr) || is_raw(encoding, AMD_CYCLES) ||
	     is_raw(encoding, AMD_RETIRED_OPS)))
		return ibs;
	return encoding->pmu;
}

static bool is_filtered_ibs(const struct machine *machine, const struct encoding *encoding)
{
	return encoding->pmu && startswith(encoding->pmu->name, "ibs_") &&
	       (spec_get_term(machine, encoding->pmu, "l3missonly", &encoding->attr) ||
		spec_get_term(machine, encoding->pmu, "ldlat", &encoding->attr));
}

static enum weight_unit unit_of(const struct machine *machine, const struct encoding *encoding)
{
	uint64_t cycles = machine_is_amd(machine)     ? AMD_CYCLES
			  : machine_is_intel(machine) ? INTEL_CYCLES
						      : ARM_CYCLES;

	if (is_clock(&encoding->attr))
		return UNIT_NANOSECONDS;
	if (is_generic_cycles(&encoding->attr) || is_raw(encoding, cycles))
		return UNIT_CYCLES;
	/* Behind a filter, periods cover only the last countdown, and do not add up to cycles. */
	if (encoding->pmu && streq(encoding->pmu->name, "ibs_op") &&
	    !spec_get_term(machine, encoding->pmu, "cnt_ctl", &encoding->attr) &&
	    !is_filtered_ibs(machine, encoding))
		return UNIT_CYCLES;
	return UNIT_EVENTS;
}

static void init_attr(struct perf_event_attr *attr, const struct event_set *set)
{
	attr->size = sizeof(*attr);
	attr->disabled = 1;
	attr->inherit = attr->enable_on_exec = set->pid > 0;
	/* The only clock, with its raw twin, that hardware events accept. */
	attr->use_clockid = 1;
	attr->clockid = CLOCK_MONOTONIC;
	attr->read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING |
			    (set->has_lost_format ? PERF_FORMAT_LOST : 0);
	/* An event for the kernel alone is left to be refused, not turned into one of nothing. */
	if (set->user_only && !attr->exclude_user)
		attr->exclude_kernel = attr->exclude_hv = 1;
	/* Newer kernels also demand the privilege for the kernel's part of a call chain. */
	attr->exclude_callchain_kernel = set->user_only;
}

static void init_sampling(struct event_info *info, const struct event_set *set, uint32_t frequency)
{
	struct perf_event_attr *attr = &info->attr;

	if (attr->sample_period == 0) {
		attr->freq = 1;
		attr->sample_freq = frequency;
	}
	if (!attr->freq && info->ibs != EVENT_IBS_NONE)
		attr->sample_period = roundup(attr->sample_period, IBS_PERIOD_STEP);
	info->frequency = attr->freq ? attr->sample_freq : 0;
	info->period = attr->freq ? 0 : attr->sample_period;

	attr->sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU |
			    (set->has_cgroups ? PERF_SAMPLE_CGROUP : 0);
	/* Given PERIOD and a fixed period, the kernel samples every occurrence of a software event.
	 */
	if (attr->freq || attr->type != PERF_TYPE_SOFTWARE || is_clock(attr))
		attr->sample_type |= PERF_SAMPLE_PERIOD;
}

static void init_ibs(struct request *request, const struct event_set *set, bool filtered)
{
	struct perf_event_attr *attr = &request->info.attr;

	attr->sample_type |= PERF_SAMPLE_RAW;
	if (request->info.ibs == EVENT_IBS_OP)
		request_add_memory(request, set);
	/* IBS has no privilege filter. Kernels that offer this term apply one in software. */
	if (attr->exclude_user || attr->exclude_kernel)
		spec_set_term(&set->machine, request->pmu, "swfilt", 1, attr);
	/* The kernel takes discarded ops for a slow event, and would shrink the period for ever. */
	if (filtered && attr->freq)
		request_steer(request, IBS_FILTERED_PER_SECOND);
}

void request_init(struct request *request, const struct event_set *set,
		  const struct encoding *encoding, enum stream stream, uint32_t frequency)
{
	const struct machine *machine = &set->machine;
	const struct pmu *pmu = frequency > 0 ? serving_pmu(machine, encoding) : encoding->pmu;
	const char *nameless = encoding->attr.type == PERF_TYPE_SOFTWARE ? "software" : "cpu";
	struct event_info *info = &request->info;

	*request = (struct request){
		.pmu = pmu,
		.info = { .stream = stream,
			  .unit = unit_of(machine, encoding),
			  .attr = encoding->attr },
	};
	snprintf(info->name, sizeof(info->name), "%s", encoding->name);
	snprintf(info->pmu, sizeof(info->pmu), "%s", pmu ? pmu->name : nameless);
	init_attr(&info->attr, set);
	if (frequency == 0) {
		info->attr.freq = info->attr.precise_ip = 0;
		info->attr.sample_period = 0;
		return;
	}
	if (streq(info->pmu, "ibs_op"))
		info->ibs = EVENT_IBS_OP;
	else if (streq(info->pmu, "ibs_fetch"))
		info->ibs = EVENT_IBS_FETCH;
	init_sampling(info, set, frequency);
	if (info->ibs != EVENT_IBS_NONE)
		init_ibs(request, set, is_filtered_ibs(machine, encoding));
}

void request_add_memory(struct request *request, const struct event_set *set)
{
	request->info.attr.sample_type |=
		PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC |
		(set->has_weight_struct ? PERF_SAMPLE_WEIGHT_STRUCT : PERF_SAMPLE_WEIGHT);
}

void request_add_stack(struct request *request, const struct event_set *set, bool use_copier)
{
	struct event_info *info = &request->info;
	struct perf_event_attr *attr = &info->attr;

	attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
	if (use_copier) {
		info->stack = EVENT_STACK_COPIER;
		attr->sample_type |= PERF_SAMPLE_IDENTIFIER;
	} else if (info->ibs != EVENT_IBS_NONE ||
		   (attr->precise_ip > 0 && attr->type != PERF_TYPE_SOFTWARE)) {
		/* REGS_USER would mix the tagged instruction with the interrupt's stack pointer. */
		info->stack = EVENT_STACK_CALLCHAIN;
	} else {
		info->stack = EVENT_STACK_SAMPLE;
		attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
		attr->sample_regs_user = STACK_REGISTER_MASK;
		attr->sample_stack_user = roundup(MIN(set->stack_size, SAMPLE_STACK_MAX), 8);
	}
	attr->exclude_callchain_user = info->stack != EVENT_STACK_CALLCHAIN;
}

void request_steer(struct request *request, uint64_t per_second)
{
	struct event_info *info = &request->info;

	request->steered_rate = info->frequency;
	info->period =
		roundup(MAX(per_second / info->frequency, STEERED_PERIOD_MIN), IBS_PERIOD_STEP);
	info->frequency = 0;
	info->attr.freq = 0;
	info->attr.sample_period = info->period;
}

struct perf_event_attr request_companion(const struct request *request,
					 const struct perf_event_attr *selector)
{
	const struct perf_event_attr *attr = &request->info.attr;

	return (struct perf_event_attr){
		.size = attr->size,
		.type = selector->type,
		.config = selector->config,
		.config1 = selector->config1,
		.config2 = selector->config2,
		.inherit = attr->inherit,
		.use_clockid = attr->use_clockid,
		.clockid = attr->clockid,
		.exclude_user = selector->exclude_user,
		.exclude_kernel = attr->exclude_kernel || selector->exclude_kernel,
		.exclude_hv = attr->exclude_hv || selector->exclude_hv,
	};
}

void request_init_side_band(struct request *request, const struct event_set *set, bool data_maps)
{
	*request = (struct request){
		.side_band = true,
		.info = { .name = "dummy", .pmu = "software" },
	};
	request->info.attr = (struct perf_event_attr){
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
		.sample_id_all = 1,
		.mmap = 1,
		.mmap2 = 1,
		.mmap_data = data_maps,
		.comm = 1,
		.comm_exec = 1,
		.task = 1,
		/* One command would not hear that its BPF programs were unloaded. */
		.ksymbol = set->pid == 0,
		.cgroup = set->has_cgroups,
	};
	init_attr(&request->info.attr, set);
}

void request_init_bell(struct request *request, const struct event_set *set)
{
	struct perf_event_attr *attr = &request->info.attr;

	request_init_side_band(request, set, false);
	request->is_bell = true;
	/* The kernel adds forks and exits to any event that asks for mappings. */
	attr->mmap2 = attr->comm = attr->comm_exec = attr->ksymbol = attr->cgroup = 0;
}
