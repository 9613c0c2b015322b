test-guest: export LOCPATH := $(abspath $(BUILD))/locales
test-guest: $(BUILD)/locales/de_DE.UTF-8
