# make board   fine-tune MobileNetV2 within 48 MiB. It needs GNU time, and PYTHON=... with torch,
#              torchvision and onnx.

.PHONY: board
board: $(BUILD)/ferry
	@$(or $(PYTHON),python3) tests/board/mobilenet.py $(BUILD)/ferry $(BUILD)/mobilenet
