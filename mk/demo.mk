# make demo              train on Fashion-MNIST with the optimizer fallen back to the CPU
# make bench-precision   that run's accuracy in f32 and in f16, over five seeds
# make bench-fragments   what one missing op costs a device that compiles whole graphs

FASHION_MNIST ?= /usr/share/datasets/fashion-mnist
DEMO = CUSTOM_DEVICE_BLACK_LIST=momentum $(BUILD)/ferry
DEMO_FLAGS = mlp --devices simnpu,cpu --optimizer momentum --lr 0.02 --epochs 5
DEMO_DATA = --data $(FASHION_MNIST)/train-images-idx3-ubyte.gz \
	--labels $(FASHION_MNIST)/train-labels-idx1-ubyte.gz \
	--test-data $(FASHION_MNIST)/t10k-images-idx3-ubyte.gz \
	--test-labels $(FASHION_MNIST)/t10k-labels-idx1-ubyte.gz
FRAGMENT_FLAGS = llama --devices simnpu,cpu --device-option simnpu.mode=segment \
	--device-option simnpu.latency_us=200

.PHONY: demo bench-precision bench-fragments

# The build starts only once the packages are there.
demo: packages-demo
	@$(MAKE) $(IN_PARALLEL) $(BUILD)/ferry $(PLUGINS)
	$(DEMO) plan $(DEMO_FLAGS)
	@echo
	$(DEMO) train $(DEMO_FLAGS) $(DEMO_DATA)

bench-precision: packages-demo
	@tools/packages jq
	@$(MAKE) $(IN_PARALLEL) $(BUILD)/ferry $(PLUGINS)
	@bench/precision.sh env $(DEMO) train $(DEMO_FLAGS) $(DEMO_DATA)

bench-fragments: $(BUILD)/ferry $(PLUGINS)
	$(BUILD)/ferry bench $(FRAGMENT_FLAGS)
	$(BUILD)/ferry bench $(FRAGMENT_FLAGS) --black-list complex_mul
	@$(BUILD)/ferry plan $(FRAGMENT_FLAGS) --black-list complex_mul | sed -n '/^Fallbacks/,$$p'

test-command: $(BUILD)/ferry $(EXAMPLES)
