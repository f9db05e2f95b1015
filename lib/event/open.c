/* From a request to descriptors and mapped rings on every CPU. */
#include <sys/ioctl.h>

#include "event/set.h"
#include "record/python-chunk.h"

#define SIDE_BAND_RING (256 * KIB)
#define RING_MIN (16 * KIB)
/* Up to this size a ring holds a second of samples, so the reader's own timer drains it. */
#define RING_RELAXED (512 * KIB)
/* Waking is cheap beside this many bytes, and a burst of deep stacks needs the rest of the ring. */
#define WATERMARK_MAX MIB
#define EVENT_RINGS_MAX (256 * MIB)
/* The live part of a stack averages 3 KiB. */
#define TYPICAL_STACK (4 * KIB)
/* For a period that the user fixed, whose rate nobody knows. */
#define ASSUMED_RATE 1000

static int open_attr(const struct event_set *set, const struct perf_event_attr *attr, int cpu,
		     int group_fd)
{
	return set->kernel.perf_event_open(set->kernel.userdata, attr, set->pid > 0 ? set->pid : -1,
					   cpu, group_fd, PERF_FLAG_FD_CLOEXEC);
}

/* Whether a dummy event opens with what the set now believes, and with `sample_type`. */
static int probe(const struct event_set *set, uint64_t sample_type)
{
	struct request request;
	int fd = -ENODEV;

	request_init_side_band(&request, set, false);
	request.info.attr.sample_type |= sample_type;
	for (int cpu = 0; cpu < CPUS_MAX && fd == -ENODEV; cpu++)
		if (cpu_mask_has(&set->machine.online, cpu))
			fd = open_attr(set, &request.info.attr, cpu, -1);
	if (fd < 0)
		return fd;
	set->kernel.close(set->kernel.userdata, fd);
	return 0;
}

int set_probe(struct event_set *set, struct error *err)
{
	int r = probe(set, 0);

	if (set->pid > 0 && (r == -EACCES || r == -EPERM)) {
		set->user_only = true;
		r = probe(set, 0);
	}
	if (r < 0)
		return explain_access(set, r, err);

	set->has_lost_format = true;
	set->has_lost_format = probe(set, 0) >= 0;
	set->has_cgroups = true;
	set->has_cgroups = probe(set, PERF_SAMPLE_CGROUP) >= 0;
	set->has_weight_struct = probe(set, PERF_SAMPLE_WEIGHT_STRUCT) >= 0;
	return 0;
}

static size_t power_of_two_above(size_t size)
{
	size_t power = getpagesize();

	while (power < size)
		power *= 2;
	return power;
}

static size_t typical_record(const struct event_info *info)
{
	size_t size = 192;

	if (info->stack != EVENT_STACK_NONE)
		size += 320;
	if (info->stack == EVENT_STACK_COPIER)
		size += TYPICAL_STACK;
	if (info->attr.sample_type & PERF_SAMPLE_BRANCH_STACK)
		size += 32 * (sizeof(struct perf_branch_entry) + sizeof(uint64_t));
	return size + info->attr.sample_stack_user;
}

static size_t choose_ring_size(struct event_set *set, const struct request *request, size_t cpus)
{
	const struct event_info *info = &request->info;
	size_t stack =
		info->stack == EVENT_STACK_COPIER ? set->stack_size : info->attr.sample_stack_user;
	/* Chunks stay in the ring until their sample follows, so the largest step must fit. */
	size_t python = info->stack == EVENT_STACK_COPIER ? PYTHON_CHUNK_BYTES + RING_MIN : 0;
	size_t least = power_of_two_above(MAX(stack + MAX(stack, python), RING_MIN));
	size_t rate = info->frequency ?: request->steered_rate ?: ASSUMED_RATE;
	size_t second = rate * typical_record(info);
	size_t size = second <= RING_RELAXED ? second : MAX(second / 4, RING_RELAXED);

	if (request->is_bell)
		return least;
	size = power_of_two_above(request->side_band ? SIDE_BAND_RING : MAX(size, 4 * stack));
	while (size > least && (size > set->ring_limit || size * cpus > EVENT_RINGS_MAX))
		size /= 2;
	if (size <= least)
		return least;
	set->largest_ring = MAX(set->largest_ring, size);
	return size;
}

static int keep_fd(struct instance *instance, int fd)
{
	if (fd >= 0)
		instance->fds[instance->n_fds++] = fd;
	return fd;
}

/* Only the leader is ever disabled: the rest of a group runs whenever it does. */
static int open_group(const struct event_set *set, const struct request *request,
		      const struct perf_event_attr *attr, struct instance *instance)
{
	int cpu = instance->ring.cpu, fd;

	if (request->leader) {
		struct perf_event_attr leader = *request->leader;

		leader.disabled = 1;
		leader.enable_on_exec = set->pid > 0;
		fd = keep_fd(instance, open_attr(set, &leader, cpu, -1));
		if (fd < 0)
			return fd;
	}
	fd = keep_fd(instance, open_attr(set, attr, cpu, request->leader ? instance->fds[0] : -1));
	instance->ring.fd = fd;
	for (size_t i = 0; fd >= 0 && i < request->n_members; i++)
		fd = keep_fd(instance, open_attr(set, &request->members[i], cpu, instance->fds[0]));
	return fd < 0 ? fd : 0;
}

static int set_output(const struct event_set *set, int command, uint32_t index, const int *fd)
{
	union bpf_attr attr;

	memset(&attr, 0, sizeof(attr));
	attr.map_fd = set->copier.outputs_fd;
	attr.key = (uintptr_t)&index;
	attr.value = (uintptr_t)fd;
	return set->kernel.bpf(set->kernel.userdata, command, &attr);
}

/* Gives the program an output event that writes into the instance's ring, then attaches it. */
static int attach_copier(struct event_set *set, struct instance *instance)
{
	const struct event_kernel *kernel = &set->kernel;
	struct ring *ring = &instance->ring;
	const struct perf_event_attr output = {
		.size = sizeof(output),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_BPF_OUTPUT,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_RAW,
		.use_clockid = 1,
		.clockid = ring->attr->clockid,
	};
	union bpf_attr link;
	int fd = keep_fd(instance, open_attr(set, &output, ring->cpu, -1)), r = fd;

	if (r >= 0)
		r = kernel->ioctl(kernel->userdata, fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd);
	if (r >= 0)
		r = kernel->ioctl(kernel->userdata, fd, PERF_EVENT_IOC_ID,
				  (uintptr_t)&ring->chunk_id);
	if (r >= 0)
		r = set_output(set, BPF_MAP_UPDATE_ELEM, set->outputs_used, &fd);
	if (r < 0)
		return r;
	instance->has_output = true;
	instance->output = set->outputs_used++;

	memset(&link, 0, sizeof(link));
	link.link_create.prog_fd = set->copier.program_fd;
	link.link_create.target_fd = ring->fd;
	link.link_create.attach_type = BPF_PERF_EVENT;
	link.link_create.perf_event.bpf_cookie = instance->output;
	return keep_fd(instance, kernel->bpf(kernel->userdata, BPF_LINK_CREATE, &link));
}

static void close_instance(struct event_set *set, struct instance *instance)
{
	const struct event_kernel *kernel = &set->kernel;

	/* The map would keep the output event, and so the ring, alive. */
	if (instance->has_output) {
		set_output(set, BPF_MAP_DELETE_ELEM, instance->output, NULL);
		/* Events close last first, so the indices in use stay a prefix. */
		set->outputs_used--;
	}
	if (instance->ring.control)
		kernel->munmap(kernel->userdata, instance->ring.control,
			       instance->ring.size + getpagesize());
	while (instance->n_fds > 0)
		kernel->close(kernel->userdata, instance->fds[--instance->n_fds]);
	*instance = (struct instance){ 0 };
}

void open_event_free(struct event_set *set, struct open_event *event)
{
	for (size_t i = 0; i < event->n_instances; i++)
		close_instance(set, &event->instances[i]);
	free(event->instances);
	free(event);
}

void set_truncate(struct event_set *set, size_t count)
{
	while (set->n_events > count)
		open_event_free(set, set->events[--set->n_events]);
}

static int open_instance(struct event_set *set, const struct request *request, size_t ring_size,
			 struct instance *instance, struct error *err)
{
	void *mapping = NULL;
	int r = open_group(set, request, instance->ring.attr, instance);

	if (r < 0)
		return explain_open(set, request, r, err);
	if (ring_size == 0)
		return 0;

	r = set->kernel.mmap(set->kernel.userdata, instance->ring.fd, ring_size + getpagesize(),
			     &mapping);
	if (r < 0) {
		set->short_of_memory |= r == -EPERM || r == -ENOMEM;
		return explain_mmap(set, r, err);
	}
	ring_attach(&instance->ring, mapping, ring_size);

	r = request->info.stack == EVENT_STACK_COPIER ? attach_copier(set, instance) : 0;
	if (r < 0)
		return error_set(err, r, "Cannot attach the BPF stack copier to %s: %s",
				 request->info.name, strerror(-r));
	return 0;
}

static int open_instances(struct event_set *set, const struct request *request,
			  struct open_event *event, struct error *err)
{
	const struct cpu_mask *cpus = request->pmu ? &request->pmu->cpus : &set->machine.online;
	struct perf_event_attr *attr = &event->info.attr;
	size_t count = cpu_mask_count(cpus), ring_size = 0;
	int r = -ENODEV;

	event->instances = calloc(count, sizeof(*event->instances));
	if (!event->instances)
		return error_oom(err);
	if (request->leader)
		attr->disabled = attr->enable_on_exec = 0;
	if (request->info.stream != STREAM_COUNTER) {
		ring_size = choose_ring_size(set, request, count);
		attr->watermark = 1;
		/* A new process must be looked at while it lives. Samples can wait. */
		attr->wakeup_watermark =
			request->side_band && !set->bell ? 1 : MIN(ring_size / 4, WATERMARK_MAX);
	}

	for (int cpu = 0; cpu < CPUS_MAX; cpu++) {
		struct instance *instance = &event->instances[event->n_instances];

		if (!cpu_mask_has(cpus, cpu))
			continue;
		instance->ring = (struct ring){
			.cpu = cpu,
			.event = request->side_band ? RING_SIDE_BAND : set->n_events,
			.attr = attr,
		};
		r = open_instance(set, request, ring_size, instance, err);
		if (r >= 0) {
			event->n_instances++;
			continue;
		}
		close_instance(set, instance);
		/* ENODEV is a CPU that went offline since we looked. */
		if (r != -ENODEV)
			return r;
	}
	return event->n_instances > 0 ? 0 : r;
}

int set_open(struct event_set *set, const struct request *request, struct error *err)
{
	struct open_event *event;
	int r;

	if (!ARRAY_RESERVE(set->events, set->events_capacity, set->n_events + 1))
		return error_oom(err);
	event = malloc(sizeof(*event));
	if (!event)
		return error_oom(err);
	*event = (struct open_event){
		.info = request->info,
		.steered_rate = request->steered_rate,
		.period = request->info.period,
	};
	r = open_instances(set, request, event, err);
	if (r < 0)
		open_event_free(set, event);
	else if (request->is_bell)
		set->bell = event;
	else if (request->side_band)
		set->side_band = event;
	else
		set->events[set->n_events++] = event;
	return r;
}

int set_add_count_of(struct event_set *set, const struct request *request,
		     const struct open_event *sampled)
{
	AUTO_FREE struct instance *instances = calloc(sampled->n_instances, sizeof(*instances));
	AUTO_FREE struct open_event *event = malloc(sizeof(*event));

	if (!instances || !event ||
	    !ARRAY_RESERVE(set->events, set->events_capacity, set->n_events + 1))
		return -ENOMEM;
	for (size_t i = 0; i < sampled->n_instances; i++) {
		instances[i].ring.fd = sampled->instances[i].ring.fd;
		instances[i].ring.cpu = sampled->instances[i].ring.cpu;
	}
	*event = (struct open_event){
		.info = request->info,
		.instances = TAKE_PTR(instances),
		.n_instances = sampled->n_instances,
	};
	set->events[set->n_events++] = TAKE_PTR(event);
	return 0;
}
