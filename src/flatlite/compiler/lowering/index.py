"""The names that importing each module registers. Do not edit: `make generate` writes this file."""

RULES = {
    "flatlite.compiler.lowering.control_flow": """
        ASSIGN_VARIABLE FlexAssignVariableOp FlexReadVariableOp IF READ_VARIABLE STABLEHLO_CASE STABLEHLO_COMPOSITE
        WHILE
    """,
    "flatlite.compiler.lowering.custom.audio_spectrogram": """
        AudioSpectrogram
    """,
    "flatlite.compiler.lowering.custom.average_pool_2d_nchw": """
        AVERAGE_POOL_2D_NCHW
    """,
    "flatlite.compiler.lowering.custom.convolution_2d_transpose_bias": """
        Convolution2DTransposeBias
    """,
    "flatlite.compiler.lowering.custom.decay_l1": """
        DECAY_L1
    """,
    "flatlite.compiler.lowering.custom.detection_post_process": """
        TFLite_Detection_PostProcess
    """,
    "flatlite.compiler.lowering.custom.flatten_fully_connected": """
        FLATTEN_FULLY_CONNECTED
    """,
    "flatlite.compiler.lowering.custom.max_pooling_with_argmax_2d": """
        MaxPoolingWithArgmax2D
    """,
    "flatlite.compiler.lowering.custom.max_unpooling_2d": """
        MaxUnpooling2D
    """,
    "flatlite.compiler.lowering.custom.mfcc": """
        Mfcc
    """,
    "flatlite.compiler.lowering.custom.sparse_output_fully_connected": """
        SPARSE_OUTPUT_FULLY_CONNECTED
    """,
    "flatlite.compiler.lowering.custom.spatial_softmax_2d": """
        SPATIAL_SOFTMAX_2D
    """,
    "flatlite.compiler.lowering.elementwise": """
        ABS ADD ADD_N ATAN2 BITWISE_XOR CAST CEIL COMPLEX_ABS COS DEQUANTIZE DIV ELU EQUAL EXP FAKE_QUANT FLOOR
        FLOOR_DIV FLOOR_MOD GELU GREATER GREATER_EQUAL HARD_SWISH IMAG LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND
        LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW PRELU QUANTIZE REAL RELU RELU6 RELU_0_TO_1
        RELU_N1_TO_1 RIGHT_SHIFT ROUND RSQRT SELECT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE STABLEHLO_ADD
        STABLEHLO_AND STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY SUB TANH
    """,
    "flatlite.compiler.lowering.fourier": """
        RFFT2D
    """,
    "flatlite.compiler.lowering.indexing": """
        EMBEDDING_LOOKUP GATHER GATHER_ND SLICE STRIDED_SLICE
    """,
    "flatlite.compiler.lowering.matmul.convolution": """
        CONV_2D CONV_3D DEPTHWISE_CONV_2D TRANSPOSE_CONV
    """,
    "flatlite.compiler.lowering.matmul.dense": """
        BATCH_MATMUL FULLY_CONNECTED
    """,
    "flatlite.compiler.lowering.movement": """
        BATCH_TO_SPACE_ND BITCAST BROADCAST_TO CONCATENATION DENSIFY DEPTH_TO_SPACE EXPAND_DIMS FILL MIRROR_PAD PACK PAD
        PADV2 RESHAPE REVERSE_V2 SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE TILE TRANSPOSE UNPACK
    """,
    "flatlite.compiler.lowering.normalization": """
        L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION
    """,
    "flatlite.compiler.lowering.recurrent": """
        LSTM RNN UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN
    """,
    "flatlite.compiler.lowering.reduction": """
        ARG_MAX ARG_MIN AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN
        REDUCE_PROD SUM
    """,
    "flatlite.compiler.lowering.resize": """
        RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
    """,
    "flatlite.compiler.lowering.scanning": """
        CUMSUM REVERSE_SEQUENCE TOPK_V2
    """,
    "flatlite.compiler.lowering.scattering": """
        DYNAMIC_UPDATE_SLICE MATRIX_DIAG MATRIX_SET_DIAG ONE_HOT SCATTER_ND SEGMENT_SUM SPARSE_TO_DENSE
        UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM
    """,
    "flatlite.compiler.lowering.softmax": """
        LOG_SOFTMAX SOFTMAX
    """,
    "flatlite.compiler.lowering.streaming": """
        CIRCULAR_BUFFER SVDF
    """,
}
